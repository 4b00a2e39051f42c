"""Starting the supervisor and the learner."""

import subprocess
import sys

from marltui.runs.run import Run


def spawn(module: str, run: Run, lock: int, *arguments: str) -> subprocess.Popen[bytes]:
    """Run a module in a session of its own, holding the run's lock and writing to its log."""
    with run.log_path.open("ab") as log:
        return subprocess.Popen(
            # -P: a file named like a library, in the working directory, must not be imported.
            [sys.executable, "-P", "-u", "-m", module, str(run.path), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock],
            start_new_session=True,
        )
