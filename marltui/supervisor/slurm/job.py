"""A supervisor inside a Slurm job. When its time is up, the run goes back to Slurm's queue."""

import os
import signal
import time
from contextlib import suppress

from marltui.errors import MarltuiError
from marltui.runs.commands import Kill, Pause, Stop
from marltui.runs.lock import take_lock
from marltui.runs.records import Ending, State
from marltui.runs.run import Run
from marltui.runs.scheduler import slurm
from marltui.runs.settling import settle
from marltui.runs.status import SILENCE_SECONDS
from marltui.supervisor.attempt import Attempt
from marltui.supervisor.handover import leave_queue
from marltui.supervisor.processes import umask_for
from marltui.supervisor.restarts import MOST_IN_A_ROW
from marltui.supervisor.slurm.fate import Fate, fate_of
from marltui.supervisor.watch import Supervisor


def run_job(run: Run, job: str) -> None:
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # until there is a supervisor to hear it
    os.umask(umask_for(run.path))
    if not _is_expected(run, job) or (lock := take_lock(run.lock_path, SILENCE_SECONDS)) is None:
        raise SystemExit(f"Slurm job {job} is no longer this run's.")
    queued = run.lifecycle()
    if queued.ending or queued.job != job:
        return
    if queued.held:  # it was paused just as the job started
        slurm("scontrol", "requeuehold", job)
        return
    settle(run)
    starts = [*queued.job_starts[-MOST_IN_A_ROW:], run.progress().saved_iteration]
    leave_queue(run, queued, job=job, job_starts=starts, restarted=len(starts) > 1)
    JobSupervisor(run, lock, job).supervise()


def _is_expected(run: Run, job: str) -> bool:
    """The launch records the id only after sbatch has returned, and NFS may show that late."""
    deadline = time.monotonic() + SILENCE_SECONDS
    while run.path.exists() and time.monotonic() < deadline:
        with suppress(MarltuiError):
            if run.manifest() and run.lifecycle().job == job:
                return True
        time.sleep(0.5)
    return False


class JobSupervisor(Supervisor):
    def __init__(self, run: Run, lock: int, job: str) -> None:
        self._job, self._just_terminated = job, False
        super().__init__(run, lock)
        signal.signal(signal.SIGUSR2, self._pass_on_signal)

    def supervise(self) -> None:
        starts = self._lifecycle.job_starts
        if starts.count(starts[-1]) > MOST_IN_A_ROW and not self._run.progress().paused:
            error = (
                f"It was requeued {MOST_IN_A_ROW} times without getting further. Resume it with a "
                "higher launcher.timeout_min or launcher.signal_delay_s."
            )
            self._update(earlier_ending=None)
            self._end(Ending(state=State.FAILED, error=error))
        else:
            super().supervise()

    def _rest(self) -> Ending | None:
        """A released run gives up its node, and waits in the queue until it is resumed."""
        self._update(released=True, insist=True)
        for letter in self._look():
            if isinstance(letter.command, Pause):
                self._answer(letter, f"released; saved {self._run.progress().checkpoint}")
        if not self._asked_to_end():
            self._requeue("requeuehold", held=True, job_starts=[])
        return super()._rest()

    def _end(self, ending: Ending) -> None:
        if self._told_to_stop and ending.state is State.STOPPED and not self._asked_to_end():
            if (fate := fate_of(self._job)) is Fate.CANCELLED:
                self._say("notice", f"Slurm job {self._job} was cancelled.")
            else:
                self._requeue(None if fate is Fate.REQUEUED else "requeue")
        super()._end(ending)

    def _check_pulse(self, attempt: Attempt) -> Ending | None:
        """After SIGTERM, a kill may come before the checkpoint does. So the requeue can't wait."""
        if self._just_terminated:
            self._just_terminated = False
            with suppress(MarltuiError):
                if not self._asked_to_end() and fate_of(self._job) is Fate.ENDED_BY_SLURM:
                    slurm("scontrol", "requeue", self._job)
        return super()._check_pulse(attempt)

    def _pass_on_signal(self, number: int, _frame: object) -> None:
        self._just_terminated |= number == signal.SIGTERM
        super()._pass_on_signal(number, _frame)

    def _asked_to_end(self) -> bool:
        return any(isinstance(letter.command, Kill | Stop) for letter in self._look())

    def _requeue(self, verb: str | None, **changes: object) -> None:
        """Exits, unless Slurm refuses. The record comes first, since Slurm answers with a kill."""
        self._say("queued", f"again, as Slurm job {self._job}")
        self._update(queued=True, insist=True, **changes)
        try:
            if verb is not None:
                slurm("scontrol", verb, self._job)
        except MarltuiError as error:
            self._update(queued=False, held=False)
            self._say("notice", f"Slurm wouldn't requeue the job. {error}")
        else:
            raise SystemExit
