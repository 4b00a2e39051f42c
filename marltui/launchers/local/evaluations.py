"""Evaluations that take their turn beside this host's runs.

The command that waits for them is their dispatcher. So they have its user and its environment,
and end with it. It posts the room that they hold, which every other dispatcher then counts.
"""

import os
import secrets
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from threading import Event
from typing import Any

from marltui.hardware.cores import allowed_cores
from marltui.launchers.local.capacity import Capacity, NoRoomError
from marltui.launchers.local.dispatcher import POLL_SECONDS
from marltui.launchers.local.queue import turn
from marltui.launchers.local.scanner import RunScanner
from marltui.runs.control.queue import EVALUATIONS, Occupant, Queue, QueueStatus, evaluations_in
from marltui.runs.home import home
from marltui.runs.state.records import Claim


@dataclass
class LocalEvaluation:
    sweep: str
    claim: Claim
    work: Callable[[], Any]
    future: Future[Any] | None = None
    waits_for: str | None = None
    """What holds it up, unless that may be the command's own evaluations."""

    def outcome(self) -> Any:
        """What `work` returned, or None until it has."""
        return self.future.result() if self.future and self.future.done() else None


class EvaluationQueue:
    def __init__(self) -> None:
        self._queue, self._scanner = Queue(home(), EVALUATIONS + secrets.token_hex(8)), RunScanner()
        self._lock: int | None = None
        self._pool, self._one_ended = ThreadPoolExecutor(allowed_cores()), Event()
        self._waiting: list[LocalEvaluation] = []
        self._going: list[LocalEvaluation] = []

    def add(self, sweep: str, claim: Claim, work: Callable[[], Any]) -> LocalEvaluation:
        home().mkdir(parents=True, exist_ok=True)  # runs may be given by their paths
        self._waiting.append(LocalEvaluation(sweep, claim, work))
        return self._waiting[-1]

    def step(self) -> None:
        """Start all that fit, and then wait a moment, or until one ends."""
        self._one_ended.clear()
        if self._waiting or self._going:
            with turn():
                self._going = [each for each in self._going if each.outcome() is None]
                if self._waiting:
                    self._start_what_fits()
                with suppress(OSError):  # a home that is read-only or full can still be evaluated
                    self._lock = self._lock or self._queue.open()
                    self._queue.post(QueueStatus(evaluations=self._occupants()))
        self._one_ended.wait(POLL_SECONDS)

    def close(self) -> None:
        self._pool.shutdown(wait=False)
        if self._lock is not None:
            self._queue.close()
            os.close(self._lock)

    def _occupants(self) -> list[Occupant]:
        return [Occupant(claim=x.claim, sweep=x.sweep, host=self._queue.host) for x in self._going]

    def _start_what_fits(self) -> None:
        others = [each.occupant for each in self._scanner.scan() if each.occupant]
        others += evaluations_in(home(), apart_from=self._queue)
        reasons: dict[tuple[str, Claim], str] = {}
        for each in self._waiting:
            if (key := (each.sweep, each.claim)) not in reasons:
                try:
                    Capacity(each.sweep, [*others, *self._occupants()]).grant(each.claim, [])
                except NoRoomError as error:
                    reasons[key] = str(error)
                else:
                    each.future = self._pool.submit(each.work)
                    each.future.add_done_callback(lambda _: self._one_ended.set())
                    self._going.append(each)
            each.waits_for = None if self._going else reasons[key]
        self._waiting = [each for each in self._waiting if each.future is None]
