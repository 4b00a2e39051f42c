"""The files by which a dispatcher shows that it lives, and says why its runs wait.

A sweep has at most one dispatcher on each host. A queued run or a study names the one that has it.
"""

import socket
import time
from contextlib import suppress
from pathlib import Path

from marltui.errors import MarltuiError
from marltui.runs.control.status import HEARTBEAT_SECONDS, SILENCE_SECONDS, Waiting
from marltui.runs.state.records import Claim
from marltui.runs.storage.files import DamagedFileError, Record, read_record, size_of, write_record
from marltui.runs.storage.lock import is_locked, take_lock

EVALUATIONS = "eval+"
"""Begins the name of an `eval` command's own queue, which no sweep's name can."""


class Occupant(Record):
    """A run or an evaluation that is going, with the room that it holds."""

    claim: Claim
    sweep: str | None
    host: str | None
    pid: int | None = None
    has_trained: bool = False
    """If so, its learner has been near its peak of memory."""


class QueueStatus(Record):
    dispatcher: str = ""
    """A name that is made up anew for each dispatcher."""
    heartbeat: float = 0.0
    reasons: list[tuple[Claim, str]] = []
    """Why runs wait. These are by claim, since a large sweep has few different claims."""
    evaluations: list[Occupant] = []


class Queue:
    """One sweep's queue, on one host."""

    def __init__(self, home: Path, sweep: str, host: str | None = None) -> None:
        self.sweep, self.host = sweep, host or socket.gethostname()
        self.folder = home / ".queues"
        self.lock_path, self.log_path, self._status_path = (
            self.folder / f"{sweep}@{self.host}.{kind}" for kind in ("lock", "log", "json")
        )
        self._posted = QueueStatus()

    def status(self) -> QueueStatus | None:
        """None unless a dispatcher lives. As for a run, the lock decides on its own host."""
        with suppress(DamagedFileError):
            if status := read_record(self._status_path, QueueStatus):
                locked = is_locked(self.lock_path) if self.host == socket.gethostname() else None
                heard = time.time() - status.heartbeat < SILENCE_SECONDS
                return status if (heard if locked is None else locked) else None
        return None

    def is_served_by(self, dispatcher: str | None) -> bool:
        return (status := self.status()) is not None and status.dispatcher == dispatcher

    def open(self) -> int:
        """Clear away what a killed dispatcher has left, and return the locked descriptor."""
        if not self.folder.is_dir():
            self.folder.mkdir(exist_ok=True)
            self.folder.chmod(self.folder.parent.stat().st_mode)
        self.close()
        if (lock := take_lock(self.lock_path, patience=3)) is None:
            raise MarltuiError(f"Something else has locked {self.lock_path}.")
        return lock

    def post(self, status: QueueStatus) -> None:
        """Write the status if it has changed, or if a heartbeat is due."""
        is_same = status.model_copy(update={"heartbeat": self._posted.heartbeat}) == self._posted
        if not is_same or abs(time.time() - self._posted.heartbeat) > HEARTBEAT_SECONDS:
            status = status.model_copy(update={"heartbeat": time.time()})
            write_record(self._status_path, status)
            self._posted = status

    def close(self) -> None:
        """A log stays if it has anything to say."""
        self._status_path.unlink(missing_ok=True)
        self.lock_path.unlink(missing_ok=True)
        if not size_of(self.log_path):
            self.log_path.unlink(missing_ok=True)

    def waiting(self, dispatcher: str | None, claim: Claim | None) -> Waiting:
        if (status := self.status()) is None or status.dispatcher != dispatcher:
            return Waiting(False, f"Its queue on {self.host} ended before its turn came.")
        return Waiting(True, next((why for x, why in status.reasons if x == claim), None))


def evaluations_in(home: Path, apart_from: Queue | None = None) -> list[Occupant]:
    """The evaluations that are going, on any host. Killed commands' files are cleared away."""
    going = []
    for path in home.glob(f".queues/{EVALUATIONS}*@*.json"):
        queue = Queue(home, *path.stem.split("@", 1))
        if apart_from is None or queue.sweep != apart_from.sweep:
            with suppress(OSError):
                if status := queue.status():
                    going += status.evaluations
                elif queue.host == socket.gethostname():
                    queue.close()
    return going
