"""The one way in which viewers act on a run."""

from marltui.runs.commands import Checkpoint, Command, Kill, Pause, Resume, Stop
from marltui.runs.events import Event
from marltui.runs.records import State
from marltui.runs.run import Run
from marltui.runs.ticket import Ticket


def carry_out(run: Run, command: Command) -> Event:
    """Submit a command, and wait until the run has settled from it."""
    answer = submit(run, command).wait()
    if answer.kind == "applied" and isinstance(command, Stop | Kill):
        _await_end(run)  # so that its memory is free
    _await_errand(run)
    return answer


def submit(run: Run, command: Command) -> Ticket:
    """Send a command. An ended run gets a new learner for those that need one."""
    if not isinstance(command, Kill):
        _await_errand(run)
    if isinstance(command, Pause | Checkpoint | Stop | Kill) or not run.status().state.ended:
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


def _await_errand(run: Run) -> None:
    for status in run.watch():
        if status.state.ended or not run.lifecycle().errand:
            return


def _await_end(run: Run) -> None:
    for _ in run.watch():
        pass
