"""Loggers whose tools can add a step, but can't take one back.

A stream goes on only if it was closed in good order, at a row that is still in the history. After a
crash or a rollback, a new one gets the whole history. So no stream ever has a step twice.
"""

import secrets
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from marltui.learner.loggers.base import History, Logger, Row, Subject
from marltui.runs.history.metrics import ITERATION, rows_of
from marltui.runs.storage.files import DamagedFileError, Record, read_record, write_record


class Bookmark(Record):
    stream: str
    number: int = 1
    """Which of the run's streams this is."""
    destination: str
    closed: bool = False
    iteration: int = 0
    time: float = 0.0
    """The `time` of that iteration, which tells it from the same iteration on another branch."""

    def is_in(self, history: History) -> bool:
        points = history["time"].tolist() if "time" in history else []
        return not self.iteration or (self.iteration, self.time) in points


class Stream(Logger):
    name: str
    """The name of the logger's folder."""

    def __init__(self, subject: Subject, history: History) -> None:
        self.subject, self.folder = subject, subject.folder / self.name
        self.folder.mkdir(parents=True, exist_ok=True)
        earlier = _read(path := self.folder / "bookmark.json")
        destination = f"{subject.id} in {self.destination()}"  # a copy of a run is another run
        if earlier and earlier.destination != destination:
            earlier = None
        if earlier and earlier.closed and earlier.is_in(history) and self.can_reopen():
            self._bookmark = earlier.model_copy(update={"closed": False})
            write_record(path, self._bookmark)
            self.reopen(earlier.stream, earlier.number)
        else:
            number = earlier.number + 1 if earlier else 1
            stream = self.begin(number, earlier.stream if earlier else None)
            self._bookmark = Bookmark(stream=stream, number=number, destination=destination)
            write_record(path, self._bookmark)
        for values in rows_of(history, self._bookmark.iteration + 1):
            self.append(Row(int(values.pop(ITERATION)), values, {}))

    def destination(self) -> str:
        return self.name

    def can_reopen(self) -> bool:
        return True

    @abstractmethod
    def begin(self, number: int, replaced: str | None) -> str:
        """Start an empty stream, and return its id."""

    @abstractmethod
    def reopen(self, stream: str, number: int) -> None: ...

    @abstractmethod
    def send(self, step: int, values: Iterable[tuple[str, float]]) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Returns once everything is stored."""

    def append(self, row: Row) -> None:
        self.send(row.iteration, ((key, float(value)) for key, value in row.values.items()))
        self._bookmark.iteration, self._bookmark.time = row.iteration, row.values["time"]

    def close(self) -> None:
        self.finish()
        self._bookmark.closed = True
        write_record(self.folder / "bookmark.json", self._bookmark)

    def abandon(self) -> None:
        self.finish()

    def title(self, number: int) -> str:
        return self.subject.id if number == 1 else f"{self.subject.id} ({number})"


def new_id() -> str:
    return secrets.token_hex(6)


def _read(path: Path) -> Bookmark | None:
    with suppress(DamagedFileError):
        return read_record(path, Bookmark)
    return None
