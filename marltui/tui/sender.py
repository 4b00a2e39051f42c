"""Getting commands to runs, and following each to its answer."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from marltui.client.commands import submit
from marltui.client.pending import PendingCommand
from marltui.config.commands import Kill
from marltui.config.verbs import Command
from marltui.runs.run import POLL_SECONDS, Run
from marltui.tui.frame import Outcome
from marltui.tui.session import Session
from marltui.tui.threads import or_why_not

CommandSource = Command | Callable[[Run], Command]
"""A command, or the way to work one out from the run's files."""


class CommandSender:
    def __init__(self, session: Session, afterwards: Callable[[], None]) -> None:
        self._session, self._afterwards = session, afterwards
        self._turns: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    def send(self, runs: Sequence[Run], source: CommandSource, subject: str) -> None:
        sent = [
            self._session.start_protected(self._hand_over(run, source, subject)) for run in runs
        ]
        self._session.start(self._report, runs, sent, subject)

    def fork(self, parent: Run, at: str, overrides: list[str]) -> None:
        def start() -> Run:
            from marltui.client.fork import fork  # brings Hydra, which is slow to import

            return fork(parent, at, overrides, name=None)

        self._session.tell("pending", f"fork, of {parent.id} at {at}")
        forking = self._session.start_protected(or_why_not(start))
        self._session.start(self._open_fork, forking, self._session.presses)

    def perform(self, pending: str, work: Callable[[], str]) -> None:
        """Do something that isn't a command. `work` returns words for what it has done."""

        def told() -> Outcome:
            return Outcome("applied", work())

        async def report(doing: Awaitable[Outcome | str]) -> None:
            done = await doing
            self._afterwards()
            self._session.tell(*(Outcome("refused", done) if isinstance(done, str) else done))
            self._session.wake()

        self._session.tell("pending", pending)
        self._session.start(report, self._session.start_protected(or_why_not(told)))

    async def _hand_over(
        self, run: Run, source: CommandSource, subject: str
    ) -> PendingCommand | str:
        # A run's commands keep the order of their keys, but a kill waits for none that hangs.
        async with asyncio.Lock() if isinstance(source, Kill) else self._turns[run.path]:
            command = await or_why_not(source, run) if callable(source) else source
            if isinstance(command, str):
                return command
            self._session.tell("pending", f"{command}, on {subject}")
            return await or_why_not(submit, run, command)

    async def _report(
        self, runs: Sequence[Run], sent: Sequence[Awaitable[PendingCommand | str]], subject: str
    ) -> None:
        answers = await asyncio.gather(*map(_answer, sent))
        refusals = [
            f"{run.id}, {answer.message}"
            for run, answer in zip(runs, answers, strict=True)
            if answer.kind == "refused"
        ]
        if len(runs) == 1:
            self._session.tell(*answers[0])
        elif refusals:
            self._session.tell("refused", f"by {len(refusals)} of {subject}: {'; '.join(refusals)}")
        else:
            self._session.tell("applied", f"{answers[0].message.partition(': ')[0]}, on {subject}")
        self._session.wake()

    async def _open_fork(self, forking: Awaitable[Run | str], presses: int) -> None:
        if isinstance(child := await forking, str):
            self._session.tell("refused", child)
        elif presses != self._session.presses:  # the next key is meant for what is on the screen
            self._session.tell("applied", f"fork: the new run is {child.id}")
        else:
            self._session.open_run(child)
            self._session.tell("applied", f"fork: this is {child.id}")


async def _answer(sent: Awaitable[PendingCommand | str]) -> Outcome:
    if isinstance(pending := await sent, str):
        return Outcome("refused", pending)
    while (event := await or_why_not(pending.answer)) is None:
        await asyncio.sleep(POLL_SECONDS)
    return (
        Outcome("refused", event) if isinstance(event, str) else Outcome(event.kind, event.message)
    )
