"""`python -m marltui.learner RUN_FOLDER LOCK_DESCRIPTOR PULSE_DESCRIPTOR SUPERVISOR_PID`"""

import os
import sys
import traceback
from pathlib import Path

from marltui.errors import PassingError, one_line
from marltui.importing import without_collections
from marltui.learner.live.disk import DiskGuard, lossy_stream
from marltui.learner.live.lifeline import Lifeline
from marltui.learner.live.reporter import Reporter
from marltui.runs.records import Ending, State
from marltui.runs.run import Run


def main(run: Run, lock: int, pulse: int, supervisor_pid: int) -> None:
    for descriptor in (lock, pulse):  # or a program that the env starts would keep the run alive
        os.set_inheritable(descriptor, False)
    sys.stdout, sys.stderr = lossy_stream(1), lossy_stream(2)
    lifeline = Lifeline(run, pulse, supervisor_pid)

    def while_held() -> str | None:
        lifeline.beat()
        return lifeline.reason_to_stop()

    run.disk_full.end()
    reporter = Reporter(run, DiskGuard(run, while_held), lifeline.give_way_to_a_successor)
    try:
        with without_collections():  # in here, so that a broken torch is reported too
            from marltui.learner.live.loop import train
        train(run, reporter, lifeline)
    except Exception as error:
        traceback.print_exc()
        may_pass = isinstance(error, PassingError)
        reporter.publish(
            ending=Ending(state=State.FAILED, error=one_line(error), may_pass=may_pass)
        )


if __name__ == "__main__":
    main(Run(Path(sys.argv[1])), *map(int, sys.argv[2:]))
