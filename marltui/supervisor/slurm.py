"""A supervisor inside a Slurm job. When its time is up, the run goes back to Slurm's queue.

`python -m marltui.supervisor.slurm FIRST_RUN_FOLDER N_RUNS` is the job's one task. Jobs that are
already submitted name this module, so it can't move.
"""

import os
import re
import signal
import sys
import time
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from marltui.config.commands import Kill, Pause, Stop
from marltui.errors import MarltuiError
from marltui.processes import umask_for
from marltui.runs.control.lifecycle import Held, Queued, Released, Training
from marltui.runs.control.scheduler import slurm
from marltui.runs.control.status import SILENCE_SECONDS
from marltui.runs.recovery import recover
from marltui.runs.run import Run
from marltui.runs.state.records import Ending, State
from marltui.runs.storage.lock import take_lock
from marltui.supervisor.attempt import Attempt
from marltui.supervisor.supervisor import MOST_RESTARTS, Supervisor


def supervise_job(run: Run, job: str) -> None:
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # until there is a supervisor to hear it
    os.umask(umask_for(run.path))
    if not _is_expected(run, job) or (lock := take_lock(run.lock_path, SILENCE_SECONDS)) is None:
        raise SystemExit(f"Slurm job {job} is no longer this run's.")
    lifecycle = run.lifecycle().requeued()
    if lifecycle.job != job or lifecycle.queued is None:
        return
    if isinstance(lifecycle.phase, Held):  # it was paused just as the job started
        slurm("scontrol", "requeuehold", job)
        return
    recover(run)
    starts = [*lifecycle.job_starts[-MOST_RESTARTS:], run.progress().saved_iteration]
    training = Training(lifecycle.queued.fallback, restarted=len(starts) > 1)
    run.write_lifecycle(
        lifecycle.handed_over(training, job=job, cluster=lifecycle.cluster, job_starts=starts)
    )
    JobSupervisor(Run(run.path, anchor=True), lock, job).supervise()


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
        if starts.count(starts[-1]) > MOST_RESTARTS and not self._run.progress().paused:
            error = (
                f"It was requeued {MOST_RESTARTS} times without getting further. Resume it with a "
                "higher launcher.timeout_min or launcher.signal_delay_s."
            )
            self._update(Training())
            self._end(Ending(state=State.FAILED, error=error))
        else:
            super().supervise()

    def _rest(self) -> Ending | None:
        """A released run gives up its node, and waits in the queue until it is resumed."""
        self._update(Released(), insist=True)
        for request in self._look():
            if isinstance(request.command, Pause):
                self._answer(request, f"released; saved {self._run.progress().checkpoint}")
        if not self._asked_to_end():
            self._requeue("requeuehold")
        return super()._rest()

    def _end(self, ending: Ending) -> None:
        if self._told_to_stop and ending.state is State.STOPPED and not self._asked_to_end():
            if (cause := cause_of_signal(self._job)) is SignalCause.CANCELLED:
                self._say("notice", f"Slurm job {self._job} was cancelled.")
            else:
                self._requeue(None if cause is SignalCause.REQUEUED else "requeue")
        super()._end(ending)

    def _check_pulse(self, attempt: Attempt) -> Ending | None:
        """After SIGTERM, a kill may come before the checkpoint does. So the requeue can't wait."""
        if self._just_terminated:
            self._just_terminated = False
            with suppress(MarltuiError):
                cause = None if self._asked_to_end() else cause_of_signal(self._job)
                if cause is SignalCause.ENDED_BY_SLURM:
                    slurm("scontrol", "requeue", self._job)
        return super()._check_pulse(attempt)

    def _pass_on_signal(self, number: int, _frame: object) -> None:
        self._just_terminated |= number == signal.SIGTERM
        super()._pass_on_signal(number, _frame)

    def _asked_to_end(self) -> bool:
        return any(isinstance(request.command, Kill | Stop) for request in self._look())

    def _requeue(self, verb: str | None) -> None:
        """Exits, unless Slurm refuses. The record comes first, since Slurm answers with a kill."""
        self._say("queued", f"again, as Slurm job {self._job}")
        before, self._lifecycle = self._lifecycle, self._lifecycle.requeued()
        if verb == "requeuehold":
            self._lifecycle = self._lifecycle.to(Held(Queued()), job_starts=[])
        self._update(insist=True)
        try:
            if verb is not None:
                slurm("scontrol", verb, self._job)
        except MarltuiError as error:
            self._lifecycle = before
            self._update()
            self._say("notice", f"Slurm wouldn't requeue the job. {error}")
        else:
            raise SystemExit


class SignalCause(Enum):
    WARNED = auto()
    """The job still runs, and is warned of its time limit or of a preemption."""
    ENDED_BY_SLURM = auto()
    REQUEUED = auto()
    CANCELLED = auto()


def cause_of_signal(job: str) -> SignalCause:
    """Ask Slurm, since the signals don't say, and `scontrol requeue` would undo an scancel."""
    try:
        facts = dict(re.findall(r"(\w+)=(\S*)", slurm("scontrol", "show", "job", job)))
    except MarltuiError:
        return SignalCause.REQUEUED  # if it wasn't, viewers learn that from squeue
    if int(facts.get("Restarts", 0)) > int(os.environ.get("SLURM_RESTART_COUNT", 0)):
        return SignalCause.REQUEUED
    if facts.get("JobState") == "RUNNING":
        return SignalCause.WARNED
    if facts.get("Reason") == "TimeLimit" or facts.get("PreemptTime", "None") != "None":
        return SignalCause.ENDED_BY_SLURM
    return SignalCause.CANCELLED


if __name__ == "__main__":
    folder, job = Path(sys.argv[1]), os.environ["SLURM_JOB_ID"]
    if int(sys.argv[2]) > 1:
        sweep, _, zeros = folder.name.rpartition("-")
        index = os.environ["SLURM_ARRAY_TASK_ID"]
        folder = folder.with_name(f"{sweep}-{index.zfill(len(zeros))}")
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{index}"
    supervise_job(Run(folder), job)
