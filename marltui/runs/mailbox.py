"""Commands that wait for an answer: a file each, so that any number of viewers can send them."""

import re
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from marltui.runs.commands import Command
from marltui.runs.events import Event, EventLog
from marltui.runs.files import DamagedFileError, Record, read_from, read_record, write_record

_ID = re.compile(r"\d+-[0-9a-f]+")


class Letter(Record):
    id: str
    command: Command


class Mailbox:
    def __init__(self, folder: Path, events: EventLog) -> None:
        self._folder = folder
        self._events = events
        # NFS may list a folder as it was a minute ago, but reads a known file afresh. So the
        # newest command's id is also written here.
        self._bell = folder / "bell"

    def create(self) -> None:
        self._folder.mkdir(exist_ok=True)
        self._bell.touch()

    def send(self, command: Command) -> Letter:
        letter = Letter(id=f"{time.time_ns()}-{secrets.token_hex(3)}", command=command)
        write_record(self._path(letter.id), letter)
        with suppress(OSError):  # the command is sent, and would be found a little later
            self._bell.write_text(letter.id)
        return letter

    def pending(self) -> list[Letter]:
        """Oldest first. A file that holds no known command is passed over."""
        names = {path.stem for path in self._folder.glob("*.json")}
        names.add(read_from(self._bell, 0).decode(errors="replace"))
        letters = []
        for name in sorted(filter(_ID.fullmatch, names)):
            try:
                letter = read_record(self._path(name), Letter)
            except DamagedFileError:
                continue
            if letter is not None and letter.id == name:
                letters.append(letter)
        return letters

    def answer(
        self,
        letter: Letter,
        iteration: int,
        message: str,
        *,
        applied: bool,
        details: dict[str, Any] | None = None,
    ) -> None:
        event = answer_to(letter, iteration, message, applied=applied)
        event.details = details
        self._events.append(event)
        self.withdraw(letter)

    def refuse_all(self, iteration: int, reason: str) -> None:
        for letter in self.pending():
            self.answer(letter, iteration, reason, applied=False)

    def withdraw(self, letter: Letter) -> None:
        self._path(letter.id).unlink(missing_ok=True)

    def _path(self, letter_id: str) -> Path:
        return self._folder / f"{letter_id}.json"


def answer_to(letter: Letter, iteration: int, message: str, *, applied: bool) -> Event:
    return Event(
        iteration=iteration,
        kind="applied" if applied else "refused",
        message=f"{letter.command}: {message}",
        command_id=letter.id,
        command=letter.command.model_dump(),
    )
