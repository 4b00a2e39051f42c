"""The dialog that switches a group's parameter sharing, with a preview."""

from collections.abc import Callable

from marltui import formatting
from marltui.client.preview import preview
from marltui.config.commands import Share
from marltui.config.dotted import as_override
from marltui.config.sections.sharing import SharingSetting, parse_sharing
from marltui.errors import MarltuiError
from marltui.runs.control.status import Status
from marltui.tui.controls import Cursor, Field
from marltui.tui.dialogs.base import Dialog, entry
from marltui.tui.draw.text import Block, wrap
from marltui.tui.draw.theme import group_role
from marltui.tui.session import Session

SHARED, UNSHARED, BLOCKS = range(3)
_CHOICES = (
    "Shared    one policy for the group",
    "Unshared  a policy for each agent",
    "Blocks    commas join agents, slashes part them",
)
_ABOUT_AUTO = [("  Or press a, and marltui splits and merges as the run goes.", "muted")]
_MERGES = {
    "distill": "the merged network is fitted to each agent's own behaviour.",
    "mean": "the weights are averaged, which wrecks agents that have drifted apart.",
}


class SharingDialog(Dialog):
    hint = "Enter applies · Ctrl+T tries · [ ] group · Tab merge · Esc"

    def __init__(
        self,
        session: Session,
        status: Status,
        group: str | None,
        send: Callable[[Share], None],
        try_out: Callable[[list[str]], None],
    ) -> None:
        super().__init__(session)
        self.title = f"Sharing in {status.id}"
        self._status, self._send, self._try_out = status, send, try_out
        self._groups, self._choice = Cursor(list(status.groups)), Cursor(_CHOICES)
        self._groups.select(group)
        self._blocks = Field()
        self.do_group(0)

    @property
    def _name(self) -> str:
        return self._groups.items[self._groups.index]

    def type(self, key: str) -> bool:
        self.field = self._blocks if self._choice.index == BLOCKS and key not in "[]" else None
        if key == "a" and self.field is None:
            self.close_after(lambda: self._send(Share(sharing="auto", group=self._name)))
            return True
        return super().type(key)

    def do_move(self, step: int) -> None:
        self._choice.cycle(step)

    def do_panel(self, step: int) -> None:
        self._merge += step

    def do_group(self, step: int) -> None:
        self._groups.cycle(step)
        group, self._merge = self._status.groups[self._name], 0
        sharing = group.share_policy_params
        listed = [[agent] for agent in group.agents] if isinstance(sharing, bool) else sharing
        self._blocks.set(formatting.sharing(listed))
        self._choice.index = UNSHARED if sharing is True else SHARED
        findings = (x for x in self._status.findings if x.group == self._name)
        self._advice = next((x for x in findings if x.sharing is not None), None)
        if isinstance(advised := self._advice and self._advice.sharing, list):
            self._blocks.set(formatting.sharing(advised))
            self._choice.index = BLOCKS
        elif advised is not None:
            self._choice.index = SHARED if advised else UNSHARED

    def do_try(self) -> None:
        key = f"experiment.share_policy_params.{self._name}"
        self.close_after(lambda: self._try_out([f"{key}={as_override(self.chosen().sharing)}"]))

    def chosen(self) -> Share:
        """The command for what is selected. Raises if that can't work."""
        sharing: SharingSetting = self._choice.index == SHARED
        if self._choice.index == BLOCKS:
            sharing = parse_sharing(self._blocks.text)
        agents = self._status.groups[self._name].agents
        merges = [*_MERGES, *(f"agent={agent}" for agent in agents)]
        command = Share(sharing=sharing, group=self._name, merge=merges[self._merge % len(merges)])
        preview(self._status, command)
        return command

    def confirm(self) -> None:
        self._send(self.chosen())

    def body(self, width: int, height: int) -> Block:
        group = self._status.groups[self._name]
        auto = ", on auto" * group.auto
        name = (self._name, f"{group_role(self._groups.index)} bold")
        return [
            [name, (f" is {formatting.sharing(group.share_policy_params)}{auto}", "")],
            [(" ".join(group.agents), "muted")],
            *(wrap(self._advice.message, width, "warn") if self._advice else []),
            [],
            *self._choice.draw(lambda at: [(_CHOICES[at], "")], width, len(_CHOICES)),
            entry(self._blocks, width) if self._choice.index == BLOCKS else _ABOUT_AUTO,
            [],
            *([] if self.problem else self._effect(width)),
        ]

    def _effect(self, width: int) -> Block:
        try:
            command = self.chosen()
        except MarltuiError as error:
            return wrap(str(error), width, "bad")
        [change] = preview(self._status, command).values()
        how = _MERGES.get(command.merge, "the others take that agent's weights.")
        merging = f"Merge by {command.merge}: {how}"
        copying = "Weights and optimizer state are copied, so behaviour is unchanged."
        return [*wrap(str(change), width), [], *wrap(merging if change.merges else copying, width)]
