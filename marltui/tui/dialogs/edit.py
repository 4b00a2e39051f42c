"""The dialog that edits a live setting."""

from collections.abc import Callable
from typing import Any

from marltui.config.commands import set_
from marltui.config.dotted import flattened, for_group, spelled
from marltui.config.live import is_live, live_keys
from marltui.config.sections.declaration import declaration_in
from marltui.config.sections.experiment import PER_GROUP
from marltui.config.verbs import Command
from marltui.errors import MarltuiError
from marltui.runs.control.status import Status
from marltui.runs.run import Run
from marltui.tui.controls import Cursor, Field
from marltui.tui.dialogs.base import Dialog, entry
from marltui.tui.draw.text import Block, Line
from marltui.tui.session import Session


def live_values(config: dict[str, Any], group: str | None) -> dict[str, Any]:
    """The settings that can change for the whole run, or for one group, as they now are."""
    own, values = (config.get("groups") or {}).get(group) or {}, {}
    for key in live_keys(config):
        section, _, name = key.partition(".")
        settings = own.get(section) or config.get(section) or {}
        offered = group is None or section != "experiment" or name in PER_GROUP
        if name in settings and offered and _has_effect(name, config, group):
            values[key] = settings[name] if own.get(name) is None else own[name]
    task = flattened({"task": config.get("task") or {}}) if group is None else {}
    return values | {key: x for key, x in task.items() if x != {} and is_live(key, config)}


def _has_effect(name: str, config: dict[str, Any], group: str | None) -> bool:
    groups = config.get("groups") or {}
    if name.startswith("pool_"):
        return any(each.get("plays") == "past" for each in groups.values())
    if name.startswith("exploration_"):
        owners = [groups.get(group) or {}] if group else [{}, *groups.values()]
        declared = (declaration_in(x.get("algorithm") or config["algorithm"]) for x in owners)
        return any(
            x and (x.base == "pqn" or not (x.on_policy or (x.base or "").endswith("sac")))
            for x in declared
        )
    return True


class EditDialog(Dialog):
    def __init__(
        self,
        session: Session,
        subject: str,
        status: Status,
        group: str | None,
        send: Callable[[Callable[[Run], Command]], None],
        try_out: Callable[[list[str]], None] | None,
    ) -> None:
        """The dialog lists the settings of `status`, one of the runs that `subject` names."""
        super().__init__(session)
        self.title, self._send = f"Edit {subject}", send
        self._try_out, self._external = try_out, status.external
        trying = "Ctrl+T tries · " * bool(try_out)
        self.hint = f"↑↓ setting · Tab group · Enter applies · {trying}Esc"
        self.field = self._field = Field(placeholder="the new value, or KEY=VALUE")
        groups = [] if status.external else status.groups
        self._scopes = [None, *sorted(groups, key=lambda name: name != group)]
        self._settings = Cursor()
        self._take({})
        self.load(Run(status.path).config, self._take)

    def do_move(self, step: int) -> None:
        self._settings.cycle(step)

    def do_panel(self, step: int) -> None:
        self._scopes = self._scopes[step:] + self._scopes[:step]
        self._take(self._config)

    def do_try(self) -> None:
        if try_out := self._try_out:
            self.close_after(lambda: try_out(for_group(self._overrides(), self._scopes[0])))

    def confirm(self) -> None:
        overrides, group = self._overrides(), self._scopes[0]
        self._send(lambda _: set_(*overrides, group=group))

    def _overrides(self) -> list[str]:
        typed = self._field.text.strip()
        if not typed or not ("=" in typed or self._settings.item):
            raise MarltuiError("Type the new value first.")
        return typed.split() if "=" in typed else [f"{self._settings.item}={typed}"]

    def body(self, width: int, height: int) -> Block:
        def label(at: int) -> Line:
            key = self._settings.items[at]
            return [(f"{key:<40}", ""), (spelled(self._values[key]), "bold")]

        return [
            [("For ", ""), (self._scopes[0] or "all groups", "bold")],
            [],
            *self._settings.draw(label, width, height - 4),
            [],
            entry(self._field, width),
        ]

    def _take(self, config: dict[str, Any]) -> None:
        self._config, external = config, self._external
        self._values = external.settings if external else live_values(config, self._scopes[0])
        self._settings.follow(list(self._values))
