"""Exactly once: a command whose learner died after carrying it out is answered, not repeated.

Its effect is stored together with its id, in a checkpoint or in the list of changes. The answer and
the removal of its file come after that, and whoever holds the run next makes up for them.
"""

from marltui.runs.control.mailbox import CommandRequest
from marltui.runs.run import Run


def outcome_of(run: Run, request: CommandRequest) -> str | None:
    """None unless the command has taken effect."""
    for saved in run.checkpoints.saved():
        if saved.command_id == request.id:
            return f"saved {saved.id}"
    if any(change.command_id == request.id for change in run.progress().changes):
        return "done"
    return None


def recover(run: Run) -> None:
    """Only while no learner runs."""
    if not (requests := run.mailbox.pending()):
        return
    answered = {event.command_id for event in run.events.read()}
    for request in requests:
        if request.id in answered:
            run.mailbox.withdraw(request)
        elif (outcome := outcome_of(run, request)) is not None:
            run.mailbox.answer(request, run.progress().iteration, outcome, applied=True)
