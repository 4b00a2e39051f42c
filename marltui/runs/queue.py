"""The files by which a sweep's dispatcher shows that it lives, and says why its runs wait."""

import socket
import time
from contextlib import suppress
from pathlib import Path

from marltui.runs.files import DamagedFileError, Record, read_record, write_record
from marltui.runs.lock import is_locked
from marltui.runs.records import Claim, Lifecycle
from marltui.runs.status import SILENCE_SECONDS, Standing


class Board(Record):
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
        self.lock_path, self.log_path, self._board_path = (
            self.folder / f"{sweep}@{self._host}.{kind}" for kind in ("lock", "log", "json")
        )

    def board(self) -> Board | None:
        """None unless a dispatcher lives."""
        with suppress(DamagedFileError):
            if board := read_record(self._board_path, Board):
                locked = is_locked(self.lock_path) if self._host == socket.gethostname() else None
                heard = time.time() - board.heartbeat < SILENCE_SECONDS
                return board if (heard if locked is None else locked) else None
        return None

    def post(self, dispatcher: str, reasons: dict[Claim, str]) -> None:
        board = Board(dispatcher=dispatcher, heartbeat=time.time(), reasons=list(reasons.items()))
        write_record(self._board_path, board)

    def close(self) -> None:
        for path in (self._board_path, self.lock_path, self.log_path):
            path.unlink(missing_ok=True)

    def standing(self, lifecycle: Lifecycle) -> Standing:
        if (board := self.board()) is None or board.dispatcher != lifecycle.dispatcher:
            return Standing(False, f"Its queue on {self._host} ended before its turn came.")
        return Standing(True, next((why for x, why in board.reasons if x == lifecycle.claim), None))
