"""The sender's side of a command: pending until the event log answers it."""

import time
from contextlib import suppress

from marltui.errors import MarltuiError
from marltui.runs.commands import Command
from marltui.runs.events import Event
from marltui.runs.mailbox import Letter, answer_to
from marltui.runs.run import POLL_SECONDS, Run
from marltui.runs.settling import outcome_of


class Ticket:
    def __init__(self, run: Run, command: Command) -> None:
        self.run = run
        self.command = command
        self._events = run.events.tail(from_now=True)
        # An ended run's folder isn't written to: it may be someone else's, or in a newer format.
        ended = run.status().state.ended
        self._letter = Letter(id="unsent", command=command) if ended else run.mailbox.send(command)

    def answer(self) -> Event | None:
        """The answer, once; None while the command is pending."""
        status = self.run.status()  # read first: a run answers before it ends
        for event in self._events.read():
            if event.command_id == self._letter.id:
                return event
        if status.state.ended:
            self.run.mailbox.withdraw(self._letter)
            with suppress(MarltuiError):  # its learner and its supervisor may have died just after
                if (outcome := outcome_of(self.run, self._letter)) is not None:
                    return answer_to(self._letter, status.iteration, outcome, applied=True)
            reason = f"the run is {status.state}" + (f". {status.error}" if status.error else "")
            return answer_to(self._letter, status.iteration, reason, applied=False)
        return None

    def wait(self) -> Event:
        while (event := self.answer()) is None:
            time.sleep(POLL_SECONDS)
        return event
