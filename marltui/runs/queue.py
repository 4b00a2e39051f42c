"""The files by which a sweep's dispatcher shows that it lives, and says why its runs wait."""

import socket
import time
from contextlib import suppress
from pathlib import Path

from marltui.runs.files import DamagedFileError, Record, read_record, write_record
from marltui.runs.lock import is_locked
from marltui.runs.records import Claim
from marltui.runs.status import SILENCE_SECONDS, Waiting


class QueueStatus(Record):
    dispatcher: str = ""
    """Made up anew for each."""
    heartbeat: float = 0.0
    reasons: list[tuple[Claim, str]] = []
    """By claim and not by run, since a large sweep has few different ones."""


class Queue:
    """One sweep's, on one host."""

    def __init__(self, home: Path, sweep: str, host: str | None = None) -> None:
        self.sweep, self._host = sweep, host or socket.gethostname()
        self.folder = home / ".queues"
        self.lock_path, self.log_path, self._status_path = (
            self.folder / f"{sweep}@{self._host}.{kind}" for kind in ("lock", "log", "json")
        )

    def status(self) -> QueueStatus | None:
        """None unless a dispatcher lives."""
        with suppress(DamagedFileError):
            if status := read_record(self._status_path, QueueStatus):
                locked = is_locked(self.lock_path) if self._host == socket.gethostname() else None
                heard = time.time() - status.heartbeat < SILENCE_SECONDS
                return status if (heard if locked is None else locked) else None
        return None

    def post(self, dispatcher: str, reasons: dict[Claim, str]) -> None:
        status = QueueStatus(
            dispatcher=dispatcher, heartbeat=time.time(), reasons=list(reasons.items())
        )
        write_record(self._status_path, status)

    def close(self) -> None:
        for path in (self._status_path, self.lock_path, self.log_path):
            path.unlink(missing_ok=True)

    def waiting(self, dispatcher: str | None, claim: Claim | None) -> Waiting:
        if (status := self.status()) is None or status.dispatcher != dispatcher:
            return Waiting(False, f"Its queue on {self._host} ended before its turn came.")
        return Waiting(True, next((why for x, why in status.reasons if x == claim), None))
