"""`python -m marltui.learner RUN_FOLDER SUPERVISOR_PID`"""

import gc
import os
import signal
import sys
import traceback
from pathlib import Path

from marltui.errors import one_line
from marltui.learner.reporter import Reporter
from marltui.runs.records import Ending, State
from marltui.runs.run import Run


class Shutdown:
    """Says why the learner should stop unasked, if it should."""

    def __init__(self, supervisor_pid: int) -> None:
        self._supervisor_pid = supervisor_pid
        self._terminated = False
        signal.signal(signal.SIGTERM, self._set_flag)

    def __call__(self) -> str | None:
        if os.getppid() != self._supervisor_pid:
            return "The supervisor is gone"
        return "SIGTERM arrived" if self._terminated else None

    def _set_flag(self, *_: object) -> None:
        self._terminated = True


def main(run: Run, supervisor_pid: int) -> None:
    shutdown = Shutdown(supervisor_pid)
    reporter = Reporter(run)
    try:
        gc.disable()  # collections during the import find nothing, and take a quarter of its time
        from marltui.learner.loop import train  # in here, so that a broken torch is reported too

        gc.freeze()
        gc.enable()
        ending = train(run, reporter, shutdown)
    except Exception as error:
        traceback.print_exc()
        ending = Ending(state=State.FAILED, error=one_line(error))
    reporter.publish(ending=ending)


if __name__ == "__main__":
    main(Run(Path(sys.argv[1])), int(sys.argv[2]))
