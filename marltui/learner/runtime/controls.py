"""When commands take effect: pause at any safe point, all the others between iterations."""

import time
from collections.abc import Iterator
from typing import Protocol

from marltui.config.commands import Kill, Pause, Resume, Unknown
from marltui.learner.runtime.reporter import Reporter
from marltui.runs.control.mailbox import CommandRequest, Mailbox

POLL_SECONDS = 0.1


class Supervision(Protocol):
    def beat(self) -> None: ...

    def reason_to_stop(self) -> str | None: ...

    def end_if_orphaned(self) -> None: ...


class Controls:
    def __init__(self, mailbox: Mailbox, reporter: Reporter, supervisor: Supervision) -> None:
        self._mailbox, self._reporter, self._supervisor = mailbox, reporter, supervisor
        self._deferred: list[CommandRequest] = []
        self._next_poll = 0.0
        self._seconds_held = 0.0

    def clock(self) -> float:
        """Seconds, on a clock that stands still during a pause."""
        return time.monotonic() - self._seconds_held

    def safe_point(self) -> None:
        """Called at every env step and minibatch.

        A pause holds here, until it is lifted or a command needs the iteration to be finished.
        """
        if time.monotonic() >= self._next_poll:
            self._hold_while_idle()

    def between_iterations(self) -> Iterator[CommandRequest]:
        """The commands to apply now. During a pause, keeps waiting for more."""
        self._hold_while_idle()
        while self._deferred:
            yield self._deferred[0]  # it stays while it is applied, or a poll would add it again
            self._deferred.pop(0)
            self._hold_while_idle()

    def _hold_while_idle(self) -> None:
        self._poll()
        while self._reporter.progress.paused and not self._deferred:
            if self._supervisor.reason_to_stop():
                return
            began = time.monotonic()
            time.sleep(POLL_SECONDS)
            self._poll()
            self._seconds_held += time.monotonic() - began

    def _poll(self) -> None:
        self._next_poll = time.monotonic() + POLL_SECONDS
        self._supervisor.beat()
        self._reporter.catch_up()
        for request in self._mailbox.pending():
            match request.command:
                case Pause() | Resume() if self._releasing:
                    pass  # for the supervisor, once this learner has gone
                case Resume(overrides=[_, *_]):
                    reason = "overrides need a new learner. Stop the run, then resume it"
                    self._reporter.answer(request, reason, applied=False)
                case Pause(release=False) | Resume():
                    self._set_paused(request, isinstance(request.command, Pause))
                case Unknown():
                    self._reporter.answer(request, Unknown.refusal, applied=False)
                case Kill():
                    self._supervisor.end_if_orphaned()  # else it is the supervisor's job
                case _ if request not in self._deferred:
                    self._deferred.append(request)

    @property
    def _releasing(self) -> bool:
        return any(isinstance(request.command, Pause) for request in self._deferred)

    def _set_paused(self, request: CommandRequest, paused: bool) -> None:
        already = "already " if paused == self._reporter.progress.paused else ""
        self._reporter.publish(paused=paused)
        self._reporter.answer(request, already + ("paused" if paused else "running"))
