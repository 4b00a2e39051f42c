"""One command for all of a sweep's runs."""

from collections.abc import Iterator, Sequence

from marltui.errors import MarltuiError, UsageError
from marltui.runs.commands import Checkpoint, Command, Resume
from marltui.runs.events import Event
from marltui.runs.records import State
from marltui.runs.run import Run
from marltui.runs.status import Status
from marltui.runs.ticket import Ticket
from marltui.supervisor.steering import settled, submit


def broadcast(runs: Sequence[Run], command: Command) -> Iterator[tuple[Run, Event]]:
    """Each answer, from those runs that the command bears on. One refusal doesn't stop the rest."""
    statuses = [(run, run.status()) for run in runs]
    # Queued ones first, or they would start in the room that the others leave.
    statuses.sort(key=lambda pair: not pair[1].in_queue)
    sent = {run.id: _send(run, command) for run, status in statuses if bears_on(status, command)}
    for run in runs:
        if (answer := sent.get(run.id)) is not None:
            yield run, answer if isinstance(answer, Event) else settled(answer)


def bears_on(status: Status, command: Command) -> bool:
    """Of ended runs only `resume` does, since a change would start a learner for each."""
    if isinstance(command, Resume):
        halted = status.state.ended or status.state is State.PAUSED
        return bool(command.overrides) or (halted and status.state is not State.FINISHED)
    return not status.state.ended and not (isinstance(command, Checkpoint) and status.in_queue)


def _send(run: Run, command: Command) -> Ticket | Event:
    try:
        return submit(run, command)
    except UsageError:  # it would be the same for all
        raise
    except MarltuiError as error:
        message, iteration = f"{command}: {error}", run.status().iteration
        return Event(iteration=iteration, kind="refused", message=message)
