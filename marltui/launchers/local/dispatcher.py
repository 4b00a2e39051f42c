"""The loop that starts a sweep's queued runs as room appears.

A dispatcher has the environment and the working directory of the launch, and passes them on. A
command under `exec` brings its own. The dispatcher leaves once none of its runs waits and it has no
study to step.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from marltui.errors import MarltuiError, one_line
from marltui.launchers.local.capacity import Capacity
from marltui.launchers.local.environment import take_environment
from marltui.launchers.local.queue import turn
from marltui.launchers.local.scanner import RunScanner
from marltui.launchers.local.start import start_supervisor
from marltui.processes import anchored, leave_deleted_directory, run_job
from marltui.runs.control.lifecycle import Ended, Held, Lifecycle, Queued, Training
from marltui.runs.control.queue import Queue, QueueStatus, evaluations_in
from marltui.runs.control.status import HEARTBEAT_SECONDS
from marltui.runs.run import Run, sweep_in
from marltui.runs.state.records import Claim, Ending, State
from marltui.runs.storage.lock import take_lock
from marltui.runs.trust import needs_trust

POLL_SECONDS = 0.5
CORE_SHARE = 0.02
"""The most of its time that a dispatcher spends looking, however many runs the home has."""


class Dispatcher:
    def __init__(
        self, queue: Queue, name: str, keep_up_study: Callable[[], bool] = lambda: False
    ) -> None:
        """`keep_up_study` sees that any study is being stepped, and returns whether one is."""
        self._queue, self._name, self._keep_up_study = queue, name, keep_up_study
        self._scanner, self._closed = RunScanner(), False
        # A study's thread changes both for a while, as it composes a config or calls sbatch.
        leave_deleted_directory()
        self._variables, self._directory = dict(os.environ), anchored(Path.cwd())

    def serve(self) -> None:
        while not self._closed and self._queue.folder.exists():  # or the home has been deleted
            began, started = time.thread_time(), False
            try:
                started = self.step()
            except (OSError, MarltuiError) as error:  # a file server's hiccup mustn't end it
                with suppress(OSError):
                    print(one_line(error))
            if not started:
                rest = (time.thread_time() - began) / CORE_SHARE
                time.sleep(min(max(rest, POLL_SECONDS), HEARTBEAT_SECONDS))

    def step(self) -> bool:
        """Start the first run that fits, if any does. A small one may pass a large one."""
        with turn():
            has_study, seen = self._keep_up_study(), self._scanner.scan()
            waiting = [each for each in seen if self._is_mine(each.lifecycle)]
            if not (waiting or has_study):
                self._close_if_done()
                return False
            occupants = [each.occupant for each in seen if each.occupant]
            occupants += evaluations_in(self._queue.folder.parent)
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
        return list(run_job("plan:sizes_for", configs=[])["gpus"])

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
            if needs_trust(run):  # in a shared home, anybody can add a run to this queue
                raise MarltuiError(
                    "The sweep's queue is another user's, who hasn't trusted this run's code. "
                    "Resume the run once that queue has emptied."
                )
            variables = take_environment(run) or self._variables
            start_supervisor(run, lock, variables | self._mask_for(claim), self._directory)
        except (MarltuiError, OSError) as error:
            run.say("failed", cause := one_line(error))
            run.write_lifecycle(run.lifecycle().to(Ended(Ending(state=State.FAILED, error=cause))))

    def _mask_for(self, claim: Claim) -> dict[str, str]:
        """Make a run's GPU its `cuda:0`. A run that names a GPU by number must see them all."""
        if claim.gpu_uuid is None or claim.gpu_index is not None:
            return {}
        index, mask = self.gpus.index(claim.gpu_uuid), self._variables.get("CUDA_VISIBLE_DEVICES")
        return {"CUDA_VISIBLE_DEVICES": mask.split(",")[index] if mask else str(index)}

    def _post(self, reasons: dict[Claim, str]) -> None:
        self._queue.post(QueueStatus(dispatcher=self._name, reasons=list(reasons.items())))
