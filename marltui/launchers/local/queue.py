"""Handing runs or a study to the sweep's dispatcher, which is started if there is none."""

import os
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from marltui.processes import detach, exclusively
from marltui.runs.control.queue import Queue, QueueStatus
from marltui.runs.home import home


def turn() -> AbstractContextManager[None]:
    """Let in one process of this host at a time, or two would give away the same room."""
    return exclusively(home())


@contextmanager
def joining(sweep: str) -> Iterator[str]:
    """Yield the name that runs or a study must give as their dispatcher.

    Meanwhile that dispatcher neither starts a run nor leaves.
    """
    queue = Queue(home(), sweep)
    with turn():
        if (status := queue.status()) is not None:
            yield status.dispatcher
            return
        lock, name = queue.open(), secrets.token_hex(8)
        try:
            queue.post(QueueStatus(dispatcher=name))
            yield name
            detach("dispatcher", home(), queue.log_path, "marltui.studies", [lock], sweep, name)
        finally:
            os.close(lock)
