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
from marltui.runs.control.status import Status
from marltui.runs.home import home, make_run_folder
from marltui.runs.run import Run
from marltui.runs.state.records import MANIFEST, State
from marltui.runs.studies import Search, Trial

MOST_REVIVALS = 3


class Members:
    def __init__(self, study: Trial | Search) -> None:
        self._study, self._revivals = study, Counter[str]()

    def run(self, name: str) -> Run:
        return Run(home() / name)

    def exists(self, name: str) -> bool:
        return self._study.member(name) is not None

    def is_free(self, name: str) -> bool:
        """False if another run has taken the name, or had when the study last looked."""
        return "+" not in name and not (home() / name / MANIFEST).exists()

    def make(self, members: Mapping[str, Member]) -> None:
        """Make and queue runs, replacing any folder that a killed controller left half made."""
        for name in members:
            if self.is_free(name):
                shutil.rmtree(home() / name, ignore_errors=True)
        if members:
            runs = [make_run_folder(name) for name in members]
            enqueue(self._study.name, runs, list(members.values()), self._study.kind)
            self._study.identities |= {run.id: run.manifest().identity for run in runs}

    def status(self, name: str) -> Status:
        """A run that was lost, as at a reboot, is resumed first."""
        if not self.exists(name):
            return Status(id=name, path=home() / name, state=State.LOST, error=f"{name} is gone.")
        status = (run := self.run(name)).status()
        if status.state is State.LOST and self._revivals[name] < MOST_REVIVALS:
            self._revivals[name] += 1
            self.send([name], Resume(same_code=True))
            return run.status()
        return status

    def send(self, names: Iterable[str], command: Command) -> None:
        """Send a command without waiting. A run that has just ended has no need of it."""
        for run in map(self.run, filter(self.exists, names)):
            with suppress(MarltuiError):
                ended = run.status().state.ended
                pending = not ended and any(x.command == command for x in run.mailbox.pending())
                if not pending and (command.acts_on_ended or not ended):
                    submit(run, command)
