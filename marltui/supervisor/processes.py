"""Starting the supervisor and the learner."""

import subprocess
import sys
from collections.abc import Sequence

from marltui.runs.run import Run


def spawn(
    module: str, run: Run, descriptors: Sequence[int], *arguments: object
) -> subprocess.Popen[bytes]:
    """Run a module in a session of its own, which writes to the run's log.

    Its arguments are the folder, the descriptors that it inherits, and these.
    """
    given = map(str, (run.path, *descriptors, *arguments))
    with run.log_path.open("ab") as log:
        return subprocess.Popen(
            # -P: a file named like a library, in the working directory, must not be imported.
            [sys.executable, "-P", "-u", "-m", module, *given],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=descriptors,
            start_new_session=True,
            umask=0o777 & ~run.path.stat().st_mode,  # its files are as open as its folder
        )
