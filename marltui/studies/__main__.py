"""`python -m marltui.studies HOME LOCK_DESCRIPTOR SWEEP DISPATCHER`: a sweep's background process.

Its main thread dispatches the queued runs and keeps up the heartbeat. If the sweep is a trial or a
search, another thread steps that, since a step may wait minutes for a plan, for Slurm or for a run.
The controller is imported only then, as it brings Hydra and NumPy.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread

from marltui.launchers.local.dispatcher import Dispatcher
from marltui.runs.control.queue import Queue
from marltui.runs.studies import StudyFolder

# After so many deaths in a row, each this soon after a start, another start wouldn't help.
MOST_DEATHS, EARLY_SECONDS = 5, 60


class StudyThread:
    def __init__(self, folder: StudyFolder, dispatcher: str) -> None:
        self._folder, self._dispatcher = folder, dispatcher
        self._thread = Thread()

    def keep_up(self) -> bool:
        """Start the thread if this dispatcher has been given a study. Returns whether it runs."""
        if not self._thread.is_alive() and self._folder.awaits(self._dispatcher):
            self._thread = Thread(target=self._control, daemon=True)
            self._thread.start()
        return self._thread.is_alive()

    def _control(self) -> None:
        from marltui.studies.controller import control

        with suppress(SystemExit):  # the study has been removed, or given to another dispatcher
            control(self._folder, self._dispatcher)


def keep_going(queue: Queue, name: str) -> None:
    """A dispatcher knows nothing that its files don't, so one that is killed is replaced."""
    folder, deaths = StudyFolder(queue.sweep), 0
    while deaths < MOST_DEATHS:
        began = time.monotonic()
        if (child := os.fork()) == 0:
            Dispatcher(queue, name, StudyThread(folder, name).keep_up).serve()
            return
        if not os.WIFSIGNALED(status := os.waitpid(child, 0)[1]):
            return
        deaths = deaths + 1 if time.monotonic() - began < EARLY_SECONDS else 1
    if folder.awaits(name):
        from marltui.studies.controller import give_up

        cause = signal.Signals(os.WTERMSIG(status)).name
        give_up(folder, f"Its controller was killed by {cause} {deaths} times in a row.")


if __name__ == "__main__":
    home, _lock, sweep, name = sys.argv[1:]  # the lock stays open for as long as this lives
    os.environ["MARLTUI_HOME"] = str(root := Path(home).absolute())  # a study changes directory
    if os.fork() == 0:  # as for a supervisor
        keep_going(Queue(root, sweep), name)
