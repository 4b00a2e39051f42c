"""The supervisor's life: start the learner, show that it lives, and record how it ended."""

import os
import signal
import subprocess
import time
from contextlib import suppress

from marltui import formatting
from marltui.runs.commands import Kill
from marltui.runs.events import Event, EventKind
from marltui.runs.files import LineTail, size_of
from marltui.runs.mailbox import Letter
from marltui.runs.records import Ending, Lifecycle, State
from marltui.runs.run import Run
from marltui.runs.status import HEARTBEAT_SECONDS
from marltui.supervisor.processes import spawn
from marltui.supervisor.readings import ReadingsRecorder

POLL_SECONDS = 0.2


def supervise(run: Run, lock: int) -> None:
    lifecycle = run.lifecycle()
    log_start = size_of(run.log_path)
    learner = spawn("marltui.learner", run, lock, str(os.getpid()))
    signal.signal(signal.SIGTERM, lambda *_: learner.terminate())  # it checkpoints, then stops
    lifecycle.learner_pid = learner.pid
    run.write_lifecycle(lifecycle)

    kills = _watch(run, learner, lifecycle)

    progress = run.progress()
    if progress.attempt == lifecycle.attempt and progress.ending is not None:
        ending = progress.ending
    elif kills or learner.returncode == -signal.SIGTERM:
        ending = Ending(state=State.STOPPED)
    else:
        ending = Ending(state=State.FAILED, error=_cause(run, learner.returncode, log_start))

    for letter in kills:
        run.mailbox.answer(letter, progress.iteration, "ended without a checkpoint", applied=True)
    started = progress.attempt == lifecycle.attempt and progress.ready
    errand_done = lifecycle.errand and not (ending.error or kills)
    earlier = None if started or errand_done else lifecycle.earlier_ending
    try:
        run.mailbox.refuse_all(progress.iteration, ending.error or f"the run {ending.state} first")
        if earlier is None and not lifecycle.errand:
            run.events.append(_ending_event(ending, progress.iteration))
    finally:
        # Last, so that whoever sees the run ended also finds its answers.
        lifecycle.ending = earlier or ending
        run.write_lifecycle(lifecycle)


def _watch(run: Run, learner: subprocess.Popen[bytes], lifecycle: Lifecycle) -> list[Letter]:
    """Wait for the learner to exit. Returns the kill commands that made it."""
    readings = ReadingsRecorder(run)
    while True:
        with suppress(subprocess.TimeoutExpired):
            learner.wait(POLL_SECONDS)
            return []
        with suppress(OSError):  # a file server's hiccup is no reason to abandon the learner
            if kills := [sent for sent in run.mailbox.pending() if isinstance(sent.command, Kill)]:
                os.killpg(learner.pid, signal.SIGKILL)
                learner.wait()
                return kills
            if abs(time.time() - lifecycle.heartbeat) > HEARTBEAT_SECONDS:
                lifecycle.heartbeat = time.time()
                run.write_lifecycle(lifecycle)
                readings.record(learner.pid)


def _cause(run: Run, exit_status: int, log_start: int) -> str:
    """Why a learner that left no word of its own is gone."""
    if exit_status == -signal.SIGKILL:
        return "The learner was killed by SIGKILL, perhaps for lack of memory."
    if exit_status < 0:
        name = next((known.name for known in signal.Signals if known == -exit_status), "a signal")
        return f"The learner was killed by {name}."
    tail = LineTail(run.log_path, max(log_start, size_of(run.log_path) - 4096))
    lines = [line.strip() for line in tail.read(finished=True) if line.strip()]
    last_words = f" Its last line: {formatting.printable(lines[-1])[:300]}" if lines else ""
    return f"The learner exited with status {exit_status}.{last_words}"


def _ending_event(ending: Ending, iteration: int) -> Event:
    kinds: dict[State, EventKind] = {State.FINISHED: "finished", State.STOPPED: "stopped"}
    message = ending.error or f"after iteration {iteration}"
    return Event(iteration=iteration, kind=kinds.get(ending.state, "failed"), message=message)
