"""The one way in which viewers act on a run."""

from marltui.runs.commands import Command, Pause, Resume
from marltui.runs.records import State
from marltui.runs.run import Run
from marltui.runs.ticket import Ticket


def submit(run: Run, command: Command) -> Ticket:
    """Send a command to a live run. An ended one refuses all but `Resume`, which starts it."""
    if not isinstance(command, Resume) or not run.status().state.ended:
        return Ticket(run, command)

    from marltui.supervisor.launching import relaunch  # Hydra is slow to import, and rarely needed

    return relaunch(run, command)


def pause_or_resume(run: Run) -> Command:
    """The opposite of where the run is, or of where a pending command is taking it."""
    for letter in reversed(run.mailbox.pending()):
        if isinstance(letter.command, Pause | Resume) and not run.status().state.ended:
            return Resume() if isinstance(letter.command, Pause) else Pause()
    state = run.status().state
    return Resume() if state is State.PAUSED or state.ended else Pause()
