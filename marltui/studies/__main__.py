"""`python -m marltui.studies STUDY_FOLDER LOCK_DESCRIPTOR`"""

import os
import sys
from pathlib import Path

from marltui.runs.studies import StudyFolder
from marltui.studies.controller import control

if __name__ == "__main__":
    path = Path(sys.argv[1])  # the lock stays open for as long as this lives
    os.set_inheritable(int(sys.argv[2]), False)
    os.environ["MARLTUI_HOME"] = str(path.parents[1])
    if os.fork() == 0:  # as for a supervisor
        # It holds nothing in memory that its files don't, so one that is killed is replaced.
        while (child := os.fork()) and os.WIFSIGNALED(os.waitpid(child, 0)[1]):
            pass
        if child == 0:
            control(StudyFolder(path.name))
