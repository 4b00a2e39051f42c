"""The event log: what happened to a run, and the answer to each command."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from marltui.runs.files import LineTail, Record, read_from, size_of

EventKind = Literal[
    "forked",
    "queued",
    "started",
    "notice",
    "finding",
    "cleared",
    "checkpoint",
    "applied",
    "refused",
    "stalled",
    "restarting",
    "stopped",
    "finished",
    "failed",
]


class Event(Record):
    time: float = Field(default_factory=time.time)
    iteration: int
    """How many iterations had finished."""
    kind: EventKind
    message: str
    command_id: str | None = None
    command: dict[str, Any] | None = None
    details: dict[str, Any] | None = None


class EventLog:
    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, event: Event) -> None:
        line = event.model_dump_json(exclude_none=True).encode() + b"\n"
        # A writer that was killed may have left half a line, which must not swallow this one.
        if (size := size_of(self.path)) and read_from(self.path, size - 1) != b"\n":
            line = b"\n" + line
        with self.path.open("ab") as file:
            file.write(line)

    def read(self) -> list[Event]:
        return self.tail().read()

    def tail(self, *, from_now: bool = False) -> "EventTail":
        return EventTail(LineTail(self.path, size_of(self.path) if from_now else 0))


class EventTail:
    """The events that have been logged since the last read."""

    def __init__(self, lines: LineTail) -> None:
        self._lines = lines

    def read(self) -> list[Event]:
        events = []
        for line in self._lines.read():
            with suppress(ValidationError):  # half a line, from a writer that was killed
                events.append(Event.model_validate_json(line))
        return events
