"""Putting runs in a sweep's queue, which gets a dispatcher if it has none."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from marltui.errors import MarltuiError
from marltui.processes import spawn
from marltui.runs.home import home
from marltui.runs.lock import take_lock
from marltui.runs.queue import Queue
from marltui.runs.run import LOCK_PATIENCE_SECONDS


@contextmanager
def turn() -> Iterator[None]:
    """One process of a host at a time, or two would give away the same room."""
    descriptor = os.open(home(), os.O_RDONLY)
    try:
        with suppress(OSError):  # some cluster file systems are mounted without locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def joining(sweep: str) -> Iterator[str]:
    """Yields the dispatcher that the runs must name. It neither starts one nor leaves meanwhile."""
    queue = Queue(home(), sweep)
    with turn():
        if (status := queue.status()) is not None:
            yield status.dispatcher
            return
        if not queue.folder.is_dir():
            queue.folder.mkdir(exist_ok=True)
            queue.folder.chmod(home().stat().st_mode)
        queue.close()  # whatever one that was killed has left
        if (lock := take_lock(queue.lock_path, LOCK_PATIENCE_SECONDS)) is None:
            raise MarltuiError(f"Something else has locked {queue.lock_path}.")
        try:
            queue.post(dispatcher := secrets.token_hex(8), {})
            yield dispatcher
            module = "marltui.launchers.local"
            if code := spawn(home(), queue.log_path, module, [lock], sweep, dispatcher).wait():
                raise MarltuiError(f"The queue couldn't start: Python exited with status {code}.")
        finally:
            os.close(lock)
