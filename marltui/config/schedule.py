"""The `schedule`: changes that a run makes to itself, at exact iterations.

An entry has a command's main value under the command's name, and its other fields beside that.
"""

from typing import TYPE_CHECKING, Any, Self

from pydantic import create_model, model_validator

from marltui.config.commands import KINDS
from marltui.config.sections.values import Natural, Section
from marltui.config.verbs import Command

_SCHEDULED = {name: (kind, main) for name, kind in KINDS.items() if (main := kind.schedule_field)}
_UNSCHEDULED = ("name", "advised")


class _Entry(Section):
    iteration: Natural
    """The entry applies once this many iterations have finished."""

    @property
    def command(self) -> Command:
        given = {key: value for key, value in self if value is not None}
        if len(names := given.keys() & _SCHEDULED.keys()) != 1:
            *others, last = _SCHEDULED
            raise ValueError(f"give exactly one of {', '.join(others)} and {last}.")
        kind, main = _SCHEDULED[name := names.pop()]
        values = {key: given[key] for key in kind.model_fields if key in given} | {
            main: given[name]
        }
        for key, field in kind.model_fields.items():
            if field.is_required() and key not in values:
                raise ValueError(f"{name} needs a {key}.")
        return kind(**values)

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.command.check()
        return self


def _fields() -> dict[str, Any]:
    mains, others = {}, dict[str, Any]()
    for name, (kind, main) in _SCHEDULED.items():
        for key, field in kind.model_fields.items():
            optional = field.rebuild_annotation() | None
            if key == main:
                mains[name] = optional, None
            elif key not in _UNSCHEDULED:
                others.setdefault(key, (optional, None if field.is_required() else field.default))
    return mains | others


if TYPE_CHECKING:
    ScheduleEntry = _Entry
else:
    ScheduleEntry = create_model("ScheduleEntry", __base__=_Entry, **_fields())


def entry_for(iteration: int, command: Command) -> dict[str, Any]:
    """As a config spells it."""
    values = {key: value for key, value in command if key not in _UNSCHEDULED and value is not None}
    main = {command.name: values.pop(_SCHEDULED[command.name][1])}
    return {"iteration": iteration} | main | values
