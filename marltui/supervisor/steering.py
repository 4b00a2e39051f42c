"""The one way in which viewers act on a run."""

from collections.abc import Sequence

from marltui.errors import MarltuiError
from marltui.runs.commands import Checkpoint, Command, Kill, Pause, Resume, Stop
from marltui.runs.events import Event
from marltui.runs.records import State
from marltui.runs.run import Run
from marltui.runs.ticket import Ticket
from marltui.supervisor.queued import cancel_job, submit_to_queued


def carry_out(run: Run, command: Command) -> Event:
    """Submit a command, and wait until the run has settled from it."""
    return settled(submit(run, command))


def settled(ticket: Ticket) -> Event:
    answer = ticket.wait()
    if answer.kind == "applied" and isinstance(ticket.command, Stop | Kill):
        _await_end(ticket.run)  # so that its memory is free
    _await_errand(ticket.run)
    return answer


def submit(run: Run, command: Command) -> Ticket:
    """Send a command. An ended run gets a new learner for those that need one."""
    if not isinstance(command, Kill):
        _await_errand(run)
    status = run.status()
    ended = status.state.ended
    going = not (ended or status.in_queue)
    if going and not isinstance(command, Kill) and (reason := run.hold.read().reason):
        raise MarltuiError(f"{reason} Until then it takes only `kill`.")
    # Imported as needed, since Hydra is slow to load.
    if isinstance(command, Resume) and command.overrides and not ended:
        from marltui.config.compose import amend

        amend(run.config(), command.overrides)  # refuses what only a fork can change
    if status.in_queue:
        return submit_to_queued(run, command)
    if isinstance(command, Pause | Checkpoint | Stop | Kill) or not ended:
        ticket = Ticket(run, command)
        if going and isinstance(command, Kill):
            cancel_job(run)  # in case its node no longer reads the folder
        return ticket

    from marltui.supervisor.launching import relaunch

    return relaunch(run, command)


def remove(runs: Sequence[Run]) -> None:
    """Those that are queued too. If any is going, none is touched."""
    require_removable(runs)
    for run in runs:
        if run.status().in_queue:
            carry_out(run, Kill())
    for run in runs:
        run.remove()


def require_removable(runs: Sequence[Run]) -> None:
    for status in (run.status() for run in runs):
        if not (status.state.ended or status.in_queue):
            whole = status.sweep if len(runs) > 1 else status.id
            raise MarltuiError(f"{status.id} is live. End it first: marltui stop {whole}")


def pause_or_resume(run: Run) -> Command:
    """The opposite of where the run is, or of where a pending command is taking it."""
    letters, status = run.mailbox.pending(), run.status()
    for letter in [] if status.state.ended or status.in_queue else reversed(letters):
        if isinstance(letter.command, Pause | Resume):
            return Resume() if isinstance(letter.command, Pause) else Pause()
    return Resume() if status.state is State.PAUSED or status.state.ended else Pause()


def _await_errand(run: Run) -> None:
    for status in run.watch():
        if status.state.ended or not run.lifecycle().errand:
            return


def _await_end(run: Run) -> None:
    for _ in run.watch():
        pass
