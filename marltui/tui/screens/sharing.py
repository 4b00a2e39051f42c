"""The dialog that switches a group's parameter sharing."""

from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import OptionList

from marltui import formatting
from marltui.config.sharing import block_of_each
from marltui.runs.commands import Share
from marltui.runs.status import Status
from marltui.tui import keys, palette
from marltui.tui.screens.dialogs import Dialog
from marltui.tui.widgets.text import Label

_CHOICES = (True, False)


class _Choices(OptionList):
    BINDINGS = keys.bindings("list")


class SharingDialog(Dialog):
    AUTO_FOCUS = "OptionList"
    BINDINGS = keys.bindings("group")

    def __init__(self, status: Status, group: str | None) -> None:
        super().__init__()
        self._status = status
        self._names = list(status.groups)
        self._position = self._names.index(group) if group in self._names else 0

    def compose(self) -> ComposeResult:
        with self.frame(f"Sharing in {self._status.id}", "Enter applies · [ ] group · Esc cancels"):
            yield Label(id="group")
            yield _Choices()
            yield Label(id="effect")

    def on_mount(self) -> None:
        self.action_move_group(0)

    def action_move_group(self, step: int) -> None:
        self._position = (self._position + step) % len(self._names)
        name = self._names[self._position]
        group = self._status.groups[name]
        self.query_one("#group", Label).show(
            Text.assemble(
                (name, f"bold {palette.group_colour(self._position)}"),
                f" is {formatting.sharing(group.share_policy_params)}\n",
                (" ".join(group.agents), palette.MUTED),
            )
        )
        n_blocks = max(block_of_each(group.share_policy_params, group.agents)) + 1
        one = group.policy_parameters // n_blocks
        choices = self.query_one(_Choices).set_options(
            [
                f"Shared    one policy for the group   {one:>11,} parameters",
                f"Unshared  a policy for each agent    {one * len(group.agents):>11,} parameters",
            ]
        )
        choices.highlighted = _CHOICES.index(group.share_policy_params is not True)

    def on_option_list_option_highlighted(self) -> None:
        chosen = self.chosen()
        group = self._status.groups[self._names[self._position]]
        if len(group.agents) == 1:
            effect = "With one agent, the two are the same."
        elif chosen.sharing == group.share_policy_params:
            effect = "This is how it is now."
        elif chosen.sharing:
            effect = (
                "The agents' weights are replaced by their mean. If they have drifted apart, "
                "behaviour changes, and the return may drop."
            )
        else:
            effect = (
                "Each agent gets a copy of its weights and optimizer state, so behaviour is "
                "unchanged until they train apart."
            )
        self.query_one("#effect", Label).show(Text(effect))

    def chosen(self) -> Share:
        sharing = _CHOICES[self.query_one(_Choices).highlighted or 0]
        return Share(sharing=sharing, group=self._names[self._position])
