"""The dialog that edits a live setting."""

from collections.abc import Callable
from typing import Any

from marltui.config.commands import set_
from marltui.config.dotted import spelled
from marltui.config.live import PER_GROUP, live_keys
from marltui.config.verbs import Command
from marltui.errors import MarltuiError
from marltui.runs.run import Run
from marltui.runs.status import Status
from marltui.tui.controls import Cursor, Field
from marltui.tui.dialogs.base import Dialog, choices, entry
from marltui.tui.draw.text import Block, Line
from marltui.tui.session import Session


def live_values(config: dict[str, Any], group: str | None) -> dict[str, Any]:
    """The settings that can change for the whole run, or for one group, as they now are."""
    own, values = (config.get("groups") or {}).get(group) or {}, {}
    for key in live_keys(config):
        section, _, name = key.partition(".")
        settings = own.get(section) or config.get(section) or {}
        if name in settings and (group is None or section != "experiment" or name in PER_GROUP):
            values[key] = settings[name] if own.get(name) is None else own[name]
    return values


class EditDialog(Dialog):
    hint = "↑↓ setting · Tab group · Enter applies · Esc cancels"

    def __init__(
        self,
        session: Session,
        subject: str,
        status: Status,
        group: str | None,
        send: Callable[[Callable[[Run], Command]], None],
    ) -> None:
        """It lists the settings of `status`, which is one of the runs that `subject` names."""
        super().__init__(session)
        self.title, self._send = f"Edit {subject}", send
        self.field = self._field = Field(placeholder="the new value, or KEY=VALUE")
        self._scopes = [None, *sorted(status.groups, key=lambda name: name != group)]
        self._settings = Cursor()
        self._take({})
        self.load(Run(status.path).config, self._take)

    def do_move(self, step: int) -> None:
        self._settings.cycle(step)

    def do_panel(self, step: int) -> None:
        self._scopes = self._scopes[step:] + self._scopes[:step]
        self._take(self._config)

    def confirm(self) -> None:
        typed, group = self._field.text.strip(), self._scopes[0]
        if not typed or not ("=" in typed or self._settings.item):
            raise MarltuiError("Type the new value first.")
        overrides = typed.split() if "=" in typed else [f"{self._settings.item}={typed}"]
        self._send(lambda _: set_(*overrides, group=group))

    def body(self, width: int, height: int) -> Block:
        def label(at: int) -> Line:
            key = self._settings.items[at]
            return [(f"{key:<40}", ""), (spelled(self._values[key]), "bold")]

        return [
            [("For ", ""), (self._scopes[0] or "all groups", "bold")],
            [],
            *choices(self._settings, label, width, height - 4),
            [],
            entry(self._field, width),
        ]

    def _take(self, config: dict[str, Any]) -> None:
        self._config, self._values = config, live_values(config, self._scopes[0])
        self._settings.follow(list(self._values))
