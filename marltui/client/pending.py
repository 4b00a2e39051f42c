"""The sender's side of a command: pending until the event log answers it."""

import time
from collections.abc import Callable
from contextlib import suppress

from marltui.config.commands import Kill, Stop
from marltui.config.verbs import Command
from marltui.errors import MarltuiError
from marltui.runs.control.mailbox import CommandRequest, answer_to
from marltui.runs.history.events import Event
from marltui.runs.recovery import outcome_of
from marltui.runs.run import POLL_SECONDS, Run
from marltui.runs.state.records import State


class PendingCommand:
    def __init__(self, run: Run, command: Command) -> None:
        self.run = run
        self.command = command
        self._events = run.events.tail(from_now=True)
        # An ended run's folder isn't written to: it may be someone else's, or in a newer format.
        self._sent = not run.status().state.ended
        self.request = (
            run.mailbox.send(command)
            if self._sent
            else CommandRequest(id="unsent", command=command)
        )

    def answer(self) -> Event | None:
        """Return the answer, once, or None while the command is pending.

        A command that has to wait with its run is answered as `queued`, and stays pending.
        """
        status = self.run.status()  # read first: a run answers before it ends
        for event in self._events.read():
            if event.command_id == self.request.id:
                return event
        if status.state.ended:
            self.run.mailbox.withdraw(self.request)
            with suppress(MarltuiError):  # its learner and its supervisor may have died just after
                if (outcome := outcome_of(self.run, self.request)) is not None:
                    return answer_to(self.request, status.iteration, outcome, applied=True)
            # With its supervisor gone, a learner ends without answering these two.
            obeyed = isinstance(self.command, Kill) or (
                isinstance(self.command, Stop) and not status.state.ended_badly
            )
            if obeyed and self._sent:
                return answer_to(self.request, status.iteration, "ended", applied=True)
            reason = f"the run is {status.state}" + (f". {status.error}" if status.error else "")
            return answer_to(self.request, status.iteration, reason, applied=False)
        if status.in_queue and status.activity:  # which may last for days
            message = f"takes effect when the run starts; {status.activity}"
            answer = answer_to(self.request, status.iteration, message, applied=True)
            return answer.model_copy(update={"kind": "queued"})
        return None

    def wait(self, say: Callable[[str], None] = lambda message: None) -> Event:
        """`say` is told once, if the run is stalled."""
        told = isinstance(self.command, Kill) or (
            isinstance(self.command, Stop) and self.run.status().external is not None
        )
        while (event := self.answer()) is None:
            if not told and (told := self.run.status().state is State.STALLED):
                say(
                    f"{self.run.id} is stalled, so `{self.command}` waits until its learner gets "
                    f"on or is restarted. To end it now: marltui kill {self.run.id}"
                )
            time.sleep(POLL_SECONDS)
        return event
