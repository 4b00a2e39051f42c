"""`python -m marltui.launchers.local HOME LOCK_DESCRIPTOR SWEEP DISPATCHER`"""

import os
import sys
from pathlib import Path

from marltui.launchers.local.dispatcher import Dispatcher
from marltui.runs.queue import Queue

if __name__ == "__main__":
    home, _lock, sweep, name = sys.argv[1:]  # the lock stays open for as long as this lives
    if os.fork() == 0:  # as for a supervisor
        Dispatcher(Queue(Path(home), sweep), name).serve()
