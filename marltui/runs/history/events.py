"""The event log: what happened to a run, and the answer to each command."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from marltui.runs.storage.files import LineTail, Record, read_from, size_of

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

    def __iter__(self) -> Iterator[Event]:
        """Reads one event at a time, and leaves out a last line that is still being written."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            yield from _parsed(x.decode(errors="replace") for x in file if x.endswith(b"\n"))

    def read(self) -> list[Event]:
        return list(self)

    def tail(self, *, from_now: bool = False) -> "EventTail":
        return EventTail(LineTail(self.path, size_of(self.path) if from_now else 0))


class EventTail:
    """The events that have been logged since the last read."""

    def __init__(self, lines: LineTail) -> None:
        self._lines = lines

    def read(self) -> list[Event]:
        return list(_parsed(self._lines.read()))


def _parsed(lines: Iterable[str]) -> Iterator[Event]:
    for line in lines:
        try:
            event = Event.model_validate_json(line)
        except ValidationError:  # half a line, from a writer that was killed
            continue
        yield event
