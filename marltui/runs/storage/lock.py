"""The lock that a live run's processes hold.

The launcher takes it and hands the descriptor to the supervisor, which hands it to the learner.
The kernel releases it when the last of them is gone, however they went. So it keeps a second
learner out, and tells viewers that a run is alive without trusting a pid.
"""

import fcntl
import os
import time
from pathlib import Path


def take_lock(path: Path, patience: float = 0.0) -> int | None:
    """The locked descriptor, or None if the lock stays taken for `patience` seconds."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
    deadline = time.monotonic() + patience
    while _try_lock(descriptor, fcntl.LOCK_EX) is False:
        if time.monotonic() >= deadline:
            os.close(descriptor)
            return None
        time.sleep(0.02)
    return descriptor


def is_locked(path: Path) -> bool | None:
    """None where the file system has no locks."""
    try:
        with path.open("rb") as file:
            taken = _try_lock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False
    return None if taken is None else not taken


def _try_lock(descriptor: int, mode: int) -> bool | None:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # some cluster file systems are mounted without locks
        return None
    return True
