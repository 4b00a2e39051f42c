"""The records with which a run passes to a supervisor or to a queue. The caller holds its lock."""

import secrets
import socket
import time
from typing import Any

from marltui.runs.events import Event
from marltui.runs.records import Lifecycle
from marltui.runs.run import Run
from marltui.runs.status import boot_id


def begin_attempt(run: Run, attempt: int, **fields: Any) -> None:
    run.write_lifecycle(
        Lifecycle(
            attempt=attempt,
            owner=secrets.token_hex(8),
            host=socket.gethostname(),
            boot=boot_id(),
            heartbeat=time.time(),
            **fields,
        )
    )


def enter_queue(run: Run, message: str, attempt: int = 1, **fields: Any) -> None:
    run.events.append(Event(iteration=run.progress().iteration, kind="queued", message=message))
    begin_attempt(run, attempt, queued=True, **fields)


def leave_queue(run: Run, queued: Lifecycle, **fields: Any) -> None:
    """Never as the first attempt, whose faults are left to a launch that waits for them."""
    begin_attempt(run, queued.attempt + 1, earlier_ending=queued.earlier_ending, **fields)
