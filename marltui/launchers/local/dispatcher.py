"""The one process that waits for all of a sweep's queued runs. It leaves when the last has started.

It has the environment and the working directory of the launch, and passes them on.
"""

import os
import time
from contextlib import suppress
from functools import cached_property

from marltui.errors import MarltuiError, one_line
from marltui.launchers.local.capacity import Capacity, Occupant
from marltui.launchers.local.queue import turn
from marltui.launchers.local.scanner import RunScanner
from marltui.launchers.local.start import start_supervisor
from marltui.processes import run_job
from marltui.runs.lifecycle import (
    Ended,
    Held,
    Lifecycle,
    Queued,
    Training,
)
from marltui.runs.lock import take_lock
from marltui.runs.queue import Queue
from marltui.runs.records import Claim, Ending, State
from marltui.runs.run import Run, sweep_in
from marltui.runs.status import HEARTBEAT_SECONDS

POLL_SECONDS = 0.5
CORE_SHARE = 0.02
"""The most of its time that it spends looking, however many runs the home has."""


class Dispatcher:
    def __init__(self, queue: Queue, name: str) -> None:
        self._queue, self._name, self._scanner = queue, name, RunScanner()
        self._reasons: dict[Claim, str] = {}
        self._posted, self._closed = 0.0, False

    def serve(self) -> None:
        while not self._closed and self._queue.folder.exists():  # or the home has been deleted
            began, started = time.process_time(), False
            try:
                started = self.step()
            except (OSError, MarltuiError) as error:  # a file server's hiccup mustn't end it
                with suppress(OSError):
                    print(one_line(error))
            if not started:
                rest = (time.process_time() - began) / CORE_SHARE
                time.sleep(min(max(rest, POLL_SECONDS), HEARTBEAT_SECONDS))

    def step(self) -> bool:
        """Start the first run that fits, if any does. A small one may pass a large one."""
        with turn():
            seen = self._scanner.scan()
            if not (waiting := [each for each in seen if self._is_mine(each.lifecycle)]):
                self._close_if_done()
                return False
            occupants = [Occupant.of(x.status, x.lifecycle.claim) for x in seen if x.status]
            room, reasons = Capacity(self._queue.sweep, occupants), dict[Claim, str]()
            for run, lifecycle, _ in waiting:
                claim = lifecycle.claim
                if isinstance(lifecycle.phase, Held) or claim is None or claim in reasons:
                    continue
                try:
                    granted = room.grant(claim, self.gpus if claim.gpu_memory else [])
                except MarltuiError as error:
                    reasons[claim] = str(error)
                else:
                    self._post(reasons)
                    self._start(run, granted)
                    return True
            self._post(reasons)
            return False

    @cached_property
    def gpus(self) -> list[str]:
        """Only CUDA knows which ones CUDA_VISIBLE_DEVICES leaves, and in what order."""
        return list(run_job("plan:survey", configs=[])["gpus"])

    def _is_mine(self, lifecycle: Lifecycle) -> bool:
        return lifecycle.queued is not None and lifecycle.queued.dispatcher == self._name

    def _close_if_done(self) -> None:
        """The scanner passes over what it can't read. This raises instead, to try again later."""
        for run in map(Run, self._queue.folder.parent.iterdir()):
            if sweep_in(run.id) == self._queue.sweep and run.path.is_dir():
                with suppress(MarltuiError):
                    if self._is_mine(run.lifecycle()) and run.manifest():
                        return
        self._queue.close()
        self._closed = True

    def _start(self, run: Run, claim: Claim) -> None:
        if (lock := take_lock(run.lock_path, patience=1)) is None:
            return
        try:
            lifecycle = run.lifecycle()  # a viewer may have been quicker
            if self._is_mine(lifecycle) and isinstance(queued := lifecycle.phase, Queued):
                run.write_lifecycle(lifecycle.handed_over(Training(queued.fallback), claim=claim))
                self._supervise(run, lock, claim)
        finally:
            os.close(lock)

    def _supervise(self, run: Run, lock: int, claim: Claim) -> None:
        try:
            start_supervisor(run, lock, **self._mask_for(claim))
        except (MarltuiError, OSError) as error:
            run.say("failed", cause := one_line(error))
            run.write_lifecycle(run.lifecycle().to(Ended(Ending(state=State.FAILED, error=cause))))

    def _mask_for(self, claim: Claim) -> dict[str, str]:
        """So that its GPU is its `cuda:0`. One that names a GPU by number must see them all."""
        if claim.gpu_uuid is None or claim.gpu_index is not None:
            return {}
        index, mask = self.gpus.index(claim.gpu_uuid), os.environ.get("CUDA_VISIBLE_DEVICES")
        return {"CUDA_VISIBLE_DEVICES": mask.split(",")[index] if mask else str(index)}

    def _post(self, reasons: dict[Claim, str]) -> None:
        if reasons != self._reasons or time.monotonic() - self._posted > HEARTBEAT_SECONDS:
            self._queue.post(self._name, reasons)
            self._reasons, self._posted = reasons, time.monotonic()
