"""Commands that wait for an answer: a file each, so that any number of viewers can send them."""

import json
import re
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from marltui.config.commands import AnyCommand
from marltui.config.verbs import Command
from marltui.runs.history.events import Event, EventLog
from marltui.runs.storage.files import (
    DamagedFileError,
    Record,
    read_from,
    read_record,
    write_whole,
)

_ID = re.compile(r"\d+-[0-9a-f]+")


class CommandRequest(Record):
    id: str
    command: AnyCommand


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

    def send(self, command: Command) -> CommandRequest:
        request = CommandRequest(id=f"{time.time_ns()}-{secrets.token_hex(3)}", command=command)
        # Defaults are left out, so that a learner refuses an unknown option only if it is used.
        fields = {"name": command.name} | command.model_dump(mode="json", exclude_defaults=True)
        write_whole(self._path(request.id), json.dumps({"id": request.id, "command": fields}))
        with suppress(OSError):  # the command is sent, and would be found a little later
            self._bell.write_text(request.id)
        return request

    def pending(self) -> list[CommandRequest]:
        """Oldest first. A file that holds no command is passed over."""
        names = {path.stem for path in self._folder.glob("*.json")}
        names.add(read_from(self._bell, 0).decode(errors="replace"))
        requests = []
        for name in sorted(filter(_ID.fullmatch, names)):
            try:
                request = read_record(self._path(name), CommandRequest)
            except DamagedFileError:
                continue
            if request is not None and request.id == name:
                requests.append(request)
        return requests

    def answer(
        self,
        request: CommandRequest,
        iteration: int,
        message: str,
        *,
        applied: bool,
        details: dict[str, Any] | None = None,
    ) -> None:
        event = answer_to(request, iteration, message, applied=applied)
        event.details = details
        self._events.append(event)
        self.withdraw(request)

    def refuse_all(self, iteration: int, reason: str) -> None:
        for request in self.pending():
            self.answer(request, iteration, reason, applied=False)

    def withdraw(self, request: CommandRequest) -> None:
        self._path(request.id).unlink(missing_ok=True)

    def _path(self, request_id: str) -> Path:
        return self._folder / f"{request_id}.json"


def answer_to(request: CommandRequest, iteration: int, message: str, *, applied: bool) -> Event:
    return Event(
        iteration=iteration,
        kind="applied" if applied else "refused",
        message=f"{request.command}: {message}",
        command_id=request.id,
        command=request.command.model_dump(),
    )
