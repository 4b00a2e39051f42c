"""The learner's voice: its progress file, its events and its answers."""

import time
from typing import Any

from marltui.runs.events import Event, EventKind
from marltui.runs.mailbox import Letter
from marltui.runs.run import Run


class Reporter:
    def __init__(self, run: Run) -> None:
        self._run = run
        fresh: dict[str, Any] = {
            "attempt": run.lifecycle().attempt,
            "ready": False,
            "paused": False,
            "ending": None,
            "activity": None,
            "unfinished_row": {},
        }
        self.progress = run.progress().model_copy(update=fresh)

    def publish(self, **changes: Any) -> None:
        self.progress = self.progress.model_copy(update=changes)
        self._run.write_progress(self.progress)

    def event(
        self,
        kind: EventKind,
        message: str,
        details: dict[str, Any] | None = None,
        *,
        iteration: int | None = None,
    ) -> None:
        at = self.progress.iteration if iteration is None else iteration
        self._run.events.append(Event(iteration=at, kind=kind, message=message, details=details))
        self._log(kind, message)

    def answer(
        self,
        letter: Letter,
        message: str,
        *,
        applied: bool = True,
        details: dict[str, Any] | None = None,
    ) -> None:
        self._run.mailbox.answer(
            letter, self.progress.iteration, message, applied=applied, details=details
        )
        self._log("applied" if applied else "refused", f"{letter.command}: {message}")

    def _log(self, kind: EventKind, message: str) -> None:
        print(time.strftime("%F %T"), kind, message)
