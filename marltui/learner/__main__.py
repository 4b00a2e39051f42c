"""`python -m marltui.learner RUN_FOLDER LOCK_DESCRIPTOR PULSE_DESCRIPTOR SUPERVISOR_PID`"""

import os
import sys
import traceback
from pathlib import Path

from marltui.config.code import MIRROR
from marltui.errors import PassingError, one_line
from marltui.learner.log_stream import LogStream
from marltui.learner.runtime.disk import DiskGuard
from marltui.learner.runtime.reporter import Reporter
from marltui.learner.runtime.supervisor_link import SupervisorLink
from marltui.processes import close_in_forks, end_children, leave_deleted_directory
from marltui.runs.run import Run
from marltui.runs.state.records import Ending, State
from marltui.startup import without_collections
from marltui.vault import look_beside, masked


def main(run: Run, lock: int, pulse: int, supervisor_pid: int) -> None:
    for descriptor in (lock, pulse):  # or a program that the env starts would keep the run alive
        os.set_inheritable(descriptor, False)
    close_in_forks(lock, pulse)
    look_beside(run.path)
    sys.stdout, sys.stderr = LogStream(1), LogStream(2)
    supervisor = SupervisorLink(run, pulse, supervisor_pid)

    def while_held() -> str | None:
        supervisor.beat()
        return supervisor.reason_to_stop()

    run.disk_full.end()
    reporter = Reporter(run, DiskGuard(run, while_held), supervisor.give_way_to_a_successor)
    try:
        with without_collections():  # in here, so that a broken torch is reported too
            if run.manifest().command:
                from marltui.learner.external.host import train
            else:
                from marltui.learner.runtime.loop import train
        train(run, reporter, supervisor)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        may_pass = isinstance(error, PassingError)
        reporter.publish(
            ending=Ending(state=State.FAILED, error=masked(one_line(error)), may_pass=may_pass)
        )


if __name__ == "__main__":
    leave_deleted_directory()
    os.environ.pop(MIRROR, None)  # that of whatever started the run
    main(Run(Path(sys.argv[1]), anchor=True), *map(int, sys.argv[2:]))
    end_children()
