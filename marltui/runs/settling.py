"""Exactly once: a command whose learner died after carrying it out is answered, not repeated.

Its effect is stored together with its id, in a checkpoint or in the list of changes. The answer and
the removal of its file come after that, and whoever holds the run next makes up for them.
"""

from marltui.runs.mailbox import Letter
from marltui.runs.run import Run


def outcome_of(run: Run, letter: Letter) -> str | None:
    """None unless the command has taken effect."""
    for saved in run.checkpoints.saved():
        if saved.command_id == letter.id:
            return f"saved {saved.id}"
    if any(change.command_id == letter.id for change in run.progress().changes):
        return "done"
    return None


def settle(run: Run) -> None:
    """Only while no learner runs."""
    if not (letters := run.mailbox.pending()):
        return
    answered = {event.command_id for event in run.events.read()}
    for letter in letters:
        if letter.id in answered:
            run.mailbox.withdraw(letter)
        elif (outcome := outcome_of(run, letter)) is not None:
            run.mailbox.answer(letter, run.progress().iteration, outcome, applied=True)
