"""The dialog that switches a group's parameter sharing, with a preview."""

from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Input, OptionList

from marltui import formatting
from marltui.config.sharing import Sharing, parse_sharing
from marltui.errors import MarltuiError
from marltui.runs.commands import Share
from marltui.runs.status import Status
from marltui.supervisor.planning import preview
from marltui.tui import keys, palette
from marltui.tui.screens.dialogs import Dialog
from marltui.tui.widgets.text import Label

SHARED, UNSHARED, BLOCKS = range(3)
_MERGES = {
    "distill": "the merged network is fitted to each agent's own behaviour.",
    "mean": "the weights are averaged, which wrecks agents that have drifted apart.",
}


class _Choices(OptionList):
    BINDINGS = keys.bindings("list")


class SharingDialog(Dialog):
    AUTO_FOCUS = "OptionList"
    BINDINGS = keys.bindings("group")

    def __init__(self, status: Status, group: str | None) -> None:
        super().__init__()
        self._status, self._names = status, list(status.groups)
        self._position = self._names.index(group) if group in self._names else 0
        self._merge = 0

    def compose(self) -> ComposeResult:
        hint = "Enter applies · [ ] group · Tab merge · Esc cancels"
        with self.frame(f"Sharing in {self._status.id}", hint):
            yield Label(id="group")
            yield _Choices(
                "Shared    one policy for the group",
                "Unshared  a policy for each agent",
                "Blocks    commas join agents, slashes part them",
            )
            yield Input(compact=True, select_on_focus=False)
            yield Label(id="effect")

    def on_mount(self) -> None:
        self.action_move_group(0)

    def on_option_list_option_highlighted(self) -> None:
        choices, blocks = self.query_one(_Choices), self.query_one(Input)
        blocks.display = choices.highlighted == BLOCKS
        self.set_focus(blocks if blocks.display else choices)
        self._show_effect()

    def on_input_changed(self) -> None:
        self._show_effect()

    def action_move_group(self, step: int) -> None:
        self._position, self._merge = (self._position + step) % len(self._names), 0
        name = self._names[self._position]
        group = self._status.groups[name]
        sharing = group.share_policy_params
        self.query_one("#group", Label).show(
            Text.assemble(
                (name, f"bold {palette.group_colour(self._position)}"),
                f" is {formatting.sharing(sharing)}\n",
                (" ".join(group.agents), palette.MUTED),
            )
        )
        listed = [[agent] for agent in group.agents] if isinstance(sharing, bool) else sharing
        self.query_one(Input).value = formatting.sharing(listed)
        self.query_one(_Choices).highlighted = UNSHARED if sharing is True else SHARED
        self._show_effect()

    def action_vary(self) -> None:
        self._merge += 1
        self._show_effect()

    def chosen(self) -> Share:
        name, choice = self._names[self._position], self.query_one(_Choices).highlighted
        sharing: Sharing = choice == SHARED
        if choice == BLOCKS:
            sharing = parse_sharing(self.query_one(Input).value)
        merges = [*_MERGES, *(f"agent={agent}" for agent in self._status.groups[name].agents)]
        command = Share(sharing=sharing, group=name, merge=merges[self._merge % len(merges)])
        preview(self._status, command)  # refuses what can't work
        return command

    def _show_effect(self) -> None:
        try:
            command = self.chosen()
        except MarltuiError as error:
            effect = Text(str(error), palette.BAD)
        else:
            [change] = preview(self._status, command).values()
            how = _MERGES.get(command.merge, "the others take that agent's weights.")
            merging = Text.assemble("Merge by ", (command.merge, "bold"), f": {how}")
            copying = Text("Weights and optimizer state are copied, so behaviour is unchanged.")
            effect = Text.assemble(f"{change}\n\n", merging if change.merges else copying)
        self.query_one("#effect", Label).show(effect)
