"""The learner's voice: its progress file, its events and its answers."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from marltui.learner.runtime.disk import DiskGuard
from marltui.runs.control.lifecycle import ApplyOnly, Training
from marltui.runs.control.mailbox import CommandRequest
from marltui.runs.history.events import Event, EventKind
from marltui.runs.run import Run
from marltui.vault import masked

ResultT = TypeVar("ResultT")

LEAST_SECONDS_APART = 0.2


class Reporter:
    def __init__(
        self,
        run: Run,
        disk: DiskGuard | None = None,
        check_ownership: Callable[[], None] = lambda: None,
    ) -> None:
        self._run, self.disk, self.check_ownership = run, disk or DiskGuard(run), check_ownership
        self.disk.on_release = partial(self.event, "notice")
        lifecycle, earlier = run.lifecycle(), run.progress()
        restarted = isinstance(lifecycle.phase, Training) and lifecycle.phase.restarted
        applies_only = isinstance(lifecycle.phase, ApplyOnly)
        fresh: dict[str, Any] = {
            "attempt": lifecycle.attempt,
            "ready": False,
            "paused": earlier.paused and restarted,
            "ending": None,
            "activity": None,
            "unfinished_row": earlier.unfinished_row if applies_only else {},
        }
        self.progress = self._written = earlier.model_copy(update=fresh)
        self._written_at = 0.0

    def publish(self, **changes: Any) -> None:
        self.progress = self.progress.model_copy(update=changes)
        self.write(partial(self._run.write_progress, self.progress))
        self._written, self._written_at = self.progress, time.monotonic()

    def publish_soon(self, **changes: Any) -> None:
        """For an iteration's news, which can come far more often than a viewer looks."""
        self.progress = self.progress.model_copy(update=changes)
        self.catch_up()

    def catch_up(self) -> None:
        if (
            self.progress is not self._written
            and time.monotonic() > self._written_at + LEAST_SECONDS_APART
        ):
            self.publish()

    def update_audit(self, **changes: Any) -> None:
        if self.progress.audit is not None:
            self.publish(audit=self.progress.audit.model_copy(update=changes))

    def write(self, action: Callable[[], ResultT]) -> ResultT:
        self.check_ownership()
        return self.disk.retry_on_disk_full(action)

    def event(
        self,
        kind: EventKind,
        message: str,
        details: dict[str, Any] | None = None,
        *,
        iteration: int | None = None,
    ) -> None:
        at = self.progress.iteration if iteration is None else iteration
        event = Event(iteration=at, kind=kind, message=masked(message), details=details)
        self.write(partial(self._run.events.append, event))
        self._log(kind, message)

    def answer(
        self,
        request: CommandRequest,
        message: str,
        *,
        applied: bool = True,
        details: dict[str, Any] | None = None,
    ) -> None:
        answer = partial(self._run.mailbox.answer, request, self.progress.iteration, message)
        self.write(partial(answer, applied=applied, details=details))
        self._log("applied" if applied else "refused", f"{request.command}: {message}")

    def _log(self, kind: EventKind, message: str) -> None:
        print(time.strftime("%F %T"), kind, message)
