"""A study's runs, as its controller sees them."""

import shutil
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

from marltui.client.commands import submit
from marltui.client.sweep import Member, enqueue
from marltui.config.commands import Resume
from marltui.config.verbs import Command
from marltui.errors import MarltuiError
from marltui.runs.home import home, make_run_folder
from marltui.runs.records import State, StudyKind
from marltui.runs.run import MANIFEST, Run
from marltui.runs.status import Status

MOST_REVIVALS = 3


class Members:
    def __init__(self, sweep: str, kind: StudyKind) -> None:
        self._sweep, self._kind, self._revivals = sweep, kind, Counter[str]()

    def run(self, name: str) -> Run:
        return Run(home() / name)

    def exists(self, name: str) -> bool:
        return (home() / name / MANIFEST).exists()

    def make(self, members: Mapping[str, Member]) -> None:
        """In the place of any folder that a controller was killed in the middle of."""
        for name in members:
            shutil.rmtree(home() / name, ignore_errors=True)
        if members:
            runs = [make_run_folder(name) for name in members]
            enqueue(self._sweep, runs, list(members.values()), self._kind)

    def status(self, name: str) -> Status:
        """One that was lost, as at a reboot, is resumed."""
        status = (run := self.run(name)).status()
        if status.state is State.LOST and self._revivals[name] < MOST_REVIVALS:
            self._revivals[name] += 1
            self.send([name], Resume(same_code=True))
            return run.status()
        return status

    def send(self, names: Iterable[str], command: Command) -> None:
        """Without waiting. One that has just ended has no need of it."""
        for name in names:
            with suppress(MarltuiError):
                run = self.run(name)
                ended = run.status().state.ended
                pending = not ended and any(x.command == command for x in run.mailbox.pending())
                if not pending and (command.acts_on_ended or not ended):
                    submit(run, command)
