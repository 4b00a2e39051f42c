"""The dialog that edits a live setting."""

import json
from typing import Any

from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Input, OptionList

from marltui.config.live import LIVE, PER_GROUP
from marltui.errors import MarltuiError
from marltui.runs.status import Status
from marltui.supervisor.planning import set_command
from marltui.tui.screens.dialogs import Dialog, Plan
from marltui.tui.widgets.text import Label


def live_values(config: dict[str, Any], group: str | None) -> dict[str, Any]:
    """The settings that can change for the whole run, or for one group, as they now are."""
    own, values = config["groups"].get(group, {}), {}
    for key in LIVE:
        section, _, name = key.partition(".")
        settings = own.get(section) or config[section]
        if name in settings and (group is None or section != "experiment" or name in PER_GROUP):
            values[key] = settings[name] if own.get(name) is None else own[name]
    return values


class EditDialog(Dialog):
    AUTO_FOCUS = "Input"

    def __init__(self, status: Status, group: str | None, config: dict[str, Any]) -> None:
        super().__init__()
        self._status, self._config = status, config
        self._scopes = [None, *sorted(status.groups, key=lambda name: name != group)]

    def compose(self) -> ComposeResult:
        hint = "↑↓ setting · Tab group · Enter applies · Esc cancels"
        with self.frame(f"Edit {self._status.id}", hint):
            yield Label()
            yield OptionList()
            yield Input(placeholder="the new value, or KEY=VALUE", compact=True)

    def on_mount(self) -> None:
        self._list_settings()

    def action_vary(self) -> None:
        self._scopes.append(self._scopes.pop(0))
        self._list_settings()

    def chosen(self) -> Plan:
        if not (typed := self.query_one(Input).value.strip()):
            raise MarltuiError("No value has been entered.")
        group = self._scopes[0]
        key = list(live_values(self._config, group))[self.query_one(OptionList).highlighted or 0]
        overrides = typed.split() if "=" in typed else [f"{key}={typed}"]
        return lambda run: set_command(run, overrides, group)

    def _list_settings(self) -> None:
        group = self._scopes[0]
        self.query_one(Label).show(Text.assemble("For ", (group or "all groups", "bold")))
        values = live_values(self._config, group).items()
        rows = [Text(f"{key:<40}{json.dumps(value)}") for key, value in values]
        self.query_one(OptionList).set_options(rows).highlighted = 0
