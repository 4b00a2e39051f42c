"""The sender's side of a command: pending until the event log answers it."""

import time

from marltui.runs.commands import Command
from marltui.runs.events import Event
from marltui.runs.mailbox import answer_to
from marltui.runs.run import POLL_SECONDS, Run


class Ticket:
    def __init__(self, run: Run, command: Command) -> None:
        self.run = run
        self.command = command
        self._events = run.events.tail(from_now=True)
        self._letter = run.mailbox.send(command)

    def answer(self) -> Event | None:
        """The answer, once; None while the command is pending."""
        status = self.run.status()  # read first: a run answers before it ends
        for event in self._events.read():
            if event.command_id == self._letter.id:
                return event
        if status.state.ended:
            self.run.mailbox.withdraw(self._letter)
            reason = status.error or f"the run is {status.state}"
            return answer_to(self._letter, status.iteration, reason, applied=False)
        return None

    def wait(self) -> Event:
        while (event := self.answer()) is None:
            time.sleep(POLL_SECONDS)
        return event
