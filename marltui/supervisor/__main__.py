"""`python -m marltui.supervisor RUN_FOLDER LOCK_DESCRIPTOR`"""

import os
import sys
from pathlib import Path

from marltui.runs.run import Run
from marltui.supervisor.supervisor import Supervisor

if __name__ == "__main__":
    # The parent returns to the launcher, so the supervisor is in no viewer's process tree.
    if os.fork() == 0:
        Supervisor(Run(Path(sys.argv[1]), anchor=True), lock=int(sys.argv[2])).supervise()
