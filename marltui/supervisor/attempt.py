"""One learner, from its start to its end: is it alive, is it getting on, and how did it go."""

import os
import signal
import subprocess
import time
from contextlib import suppress

from marltui.hardware.cgroup import oom_kills
from marltui.processes import spawn
from marltui.runs.history.log import last_words
from marltui.runs.run import Run
from marltui.runs.state.records import Ending, State
from marltui.runs.storage.files import size_of

# glibc's caches of small blocks leave slivers between large aligned ones, which then can't be
# used again, so memory grows with each uncaptured update. Only a new process can turn them off.
TUNABLES = "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"


class Attempt:
    def __init__(self, run: Run, lock: int) -> None:
        self._run = run
        self._log_start, self._oom_kills = size_of(run.log_path), oom_kills()
        self._pulse, far_end = os.pipe()
        os.set_blocking(self._pulse, False)
        self._process = start_learner(run, lock, far_end)
        os.close(far_end)
        self.pid = self._process.pid
        self._last_look, self._silence = time.monotonic(), 0.0

    def exits_within(self, seconds: float) -> bool:
        try:
            self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
        self._kill_group()  # env workers, and whatever the user's code started
        os.close(self._pulse)
        return True

    def silence(self) -> float:
        """Seconds since the learner last passed a safe point, less any that we were suspended."""
        earlier, self._last_look = self._last_look, time.monotonic()
        self._silence += min(self._last_look - earlier, 1.0)
        with suppress(BlockingIOError):
            if os.read(self._pulse, 4096):
                self._silence = 0.0
        return self._silence

    # A child's pid is ours until it is reaped, and its group's id while the group has a member.
    # So none of these can reach a stranger.

    def terminate(self) -> None:
        """Have the learner take a checkpoint, and then stop."""
        self._process.terminate()

    def dump_stack(self) -> None:
        self._process.send_signal(signal.SIGUSR1)

    def kill(self) -> None:
        if self._process.returncode is None:
            self._kill_group()

    def ending_without_a_word(self) -> Ending:
        """Work out the ending of a learner that didn't report one."""
        status = self._process.returncode
        if status == -signal.SIGTERM:  # before it could set a handler
            return Ending(state=State.STOPPED)
        if status == -signal.SIGKILL and (oom_kills() or 0) > (self._oom_kills or 0):
            cause = "The kernel killed the learner for lack of memory; see `marltui plan`."
        elif status < 0:
            name = next((known.name for known in signal.Signals if known == -status), "a signal")
            cause = f"The learner was killed by {name}."
        else:
            words = last_words(self._run.log_path, self._log_start)
            cause = f"The learner exited with status {status}.{words}"
        return Ending(state=State.FAILED, error=cause, may_pass=status < 0)

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)


def start_learner(run: Run, lock: int, pulse: int) -> subprocess.Popen[bytes]:
    tunables = filter(None, [TUNABLES, os.environ.get("GLIBC_TUNABLES")])
    variables = {} if run.manifest().command else {"GLIBC_TUNABLES": ":".join(tunables)}
    return spawn(
        run.path,
        run.log_path,
        "marltui.learner",
        [lock, pulse],
        os.getpid(),
        variables=os.environ | variables,
    )
