"""`python -m marltui.supervisor.queue HOME LOCK_DESCRIPTOR SWEEP DISPATCHER`"""

import os
import sys
from pathlib import Path

from marltui.runs.queue import Queue
from marltui.supervisor.queue.dispatcher import Dispatcher

if __name__ == "__main__":
    home, _lock, sweep, name = sys.argv[1:]  # the lock stays open for as long as this lives
    if os.fork() == 0:  # as for a supervisor
        Dispatcher(Queue(Path(home), sweep), name).serve()
