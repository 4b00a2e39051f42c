"""The learner's tie to its supervisor, and to the signals that ask it to stop. Needs no torch."""

import faulthandler
import multiprocessing
import os
import signal
import threading
import time
from contextlib import suppress

from marltui.processes import ENV_WORKER
from marltui.runs.run import Run
from marltui.runs.state.records import Ending, State

PULSE_SECONDS = 0.2
# With no supervisor to end it, a learner that hangs for this long ends itself.
ORPHAN_PATIENCE_SECONDS = 60


class SupervisorLink:
    def __init__(self, run: Run, pulse: int, supervisor_pid: int) -> None:
        self._run, self._pulse, self._supervisor_pid = run, pulse, supervisor_pid
        self._owner = run.lifecycle().owner
        self._signal: signal.Signals | None = None
        self._last_beat = time.monotonic()
        os.set_blocking(pulse, False)
        faulthandler.enable()
        signal.signal(signal.SIGUSR1, _ask_workers)
        faulthandler.register(signal.SIGUSR1, chain=True)  # the supervisor asks where it hangs
        # Slurm's warning reaches every process of a job, and is the supervisor's to act on.
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        for each in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(each, self._set_flag)
        threading.Thread(target=self._outlast_no_one, daemon=True).start()

    def beat(self) -> None:
        if (now := time.monotonic()) - self._last_beat > PULSE_SECONDS:
            self._last_beat = now
            with suppress(OSError):
                os.write(self._pulse, b".")

    def reason_to_stop(self) -> str | None:
        if self._orphaned:
            return "The supervisor died"
        return f"{self._signal.name} arrived" if self._signal else None

    def ending(self, checkpoint: str) -> Ending:
        """After the checkpoint that `reason_to_stop` called for."""
        if self._orphaned:
            error = f"Its supervisor died, so the learner saved {checkpoint} and left."
            return Ending(state=State.LOST, error=error)
        return Ending(state=State.STOPPED)

    def end_if_orphaned(self) -> None:
        if self._orphaned:
            _end_with_workers()

    def give_way_to_a_successor(self) -> None:
        """Before writing. Where locks don't reach across hosts, the run may have been resumed."""
        if self._run.lifecycle().owner != self._owner:
            _end_with_workers()

    @property
    def _orphaned(self) -> bool:
        return os.getppid() != self._supervisor_pid

    def _set_flag(self, number: int, _frame: object) -> None:
        self._signal = signal.Signals(number)

    def _outlast_no_one(self) -> None:
        while not (self._orphaned and time.monotonic() - self._last_beat > ORPHAN_PATIENCE_SECONDS):
            time.sleep(1)
        faulthandler.dump_traceback()
        _end_with_workers()


def _ask_workers(number: int, _frame: object) -> None:
    """The learner may only be waiting for one. Any other child would die of the signal."""
    for child in multiprocessing.active_children():
        if child.name == ENV_WORKER and child.pid:
            with suppress(ProcessLookupError):
                os.kill(child.pid, number)


def _end_with_workers() -> None:
    os.killpg(os.getpid(), signal.SIGKILL)
