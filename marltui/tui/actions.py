"""The keys that act on runs."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from marltui.client.commands import bears_on, pause_or_resume
from marltui.config.commands import VERBS, Checkpoint, Freeze, Kill, Pause, Resume, Set, Stop
from marltui.config.verbs import Command, Verb
from marltui.errors import MarltuiError
from marltui.runs.records import State
from marltui.runs.run import Run
from marltui.runs.status import Status, tally
from marltui.tui.dialogs.base import Confirmation
from marltui.tui.sender import CommandSender, CommandSource
from marltui.tui.session import Session
from marltui.tui.views import Choice

MOST_RUNS_NAMED = 12


class Selection(NamedTuple):
    run: Status | None
    marked: Sequence[Status] = ()
    group: str | None = None
    checkpoint: str | None = None
    sweep: str | None = None
    """The folded one under the cursor. Its runs count as marked, unless others are."""

    @property
    def runs(self) -> Sequence[Status]:
        return self.marked or ([self.run] if self.run else [])


class RunActions:
    """The dialogs are imported as they open, since the first screen shouldn't wait for them."""

    def __init__(self, session: Session, selection: Callable[[], Selection]) -> None:
        self._session, self._selection, self._sender = session, selection, CommandSender(session)

    @property
    def forms(self) -> list[Choice]:
        """For the palette: each command that has no key of its name."""
        return [
            Choice(f"{name}: {verb.summary}", "command", partial(self._open_form, verb))
            for name, verb in VERBS.items()
            if not (self._session.read_only or hasattr(self, f"do_{name}"))
        ]

    def one_run(self) -> Status | None:
        """For a key that takes no more."""
        selection = self._selection()
        if selection.sweep is not None:
            self._session.tell("refused", f"{selection.sweep} is a sweep. Enter shows its runs.")
        return selection.run

    def do_pause(self) -> None:
        runs = self._runs_for(Pause(), Resume())
        going = [run for run in runs if not run.state.ended and run.state is not State.PAUSED]
        if len(runs) > 1 and going:
            self._send(going, Pause())
        elif losses := _losses(runs):
            self._confirm(runs, Resume(), losses)
        elif len(runs) > 1 and any(run.state.ended for run in runs):
            self._confirm(runs, Resume(), "Those that have ended each start a learner again.")
        else:
            self._send(runs, partial(_toggle, {run.path for run in runs if run.state.ended}))

    def do_checkpoint(self) -> None:
        self._give(Checkpoint())

    def do_stop(self) -> None:
        self._give(Stop())

    def do_kill(self) -> None:
        self._give(Kill())

    def do_freeze(self) -> None:
        run, group = self.one_run(), self._selection().group
        if run is not None and group is not None and group in run.groups:
            self._change([run], Freeze(group=group, frozen=not run.groups[group].frozen))
        elif run is not None:
            self._session.tell("refused", "freeze: open the run, and select a group with [ and ].")

    def do_share(self) -> None:
        from marltui.tui.dialogs.sharing import SharingDialog

        run, group = self.one_run(), self._selection().group
        if run is not None and not run.groups:
            self._session.tell("refused", f"share: {run.id} hasn't built its groups.")
        elif run is not None:
            send = partial(self._change, [run])
            self._session.dialog = SharingDialog(self._session, run, group, send)

    def do_edit(self) -> None:
        from marltui.tui.dialogs.edit import EditDialog

        selection = self._selection()
        if runs := self._runs_for(Set(values={})):
            send, subject = partial(self._change, runs), _subject(runs)
            self._session.dialog = EditDialog(
                self._session, subject, runs[0], selection.group, send
            )

    def do_rollback(self) -> None:
        from marltui.tui.dialogs.checkpoints import RollbackDialog

        run, at = self.one_run(), self._selection().checkpoint
        if run is not None:
            send = partial(self._send, [run])
            self._session.dialog = RollbackDialog(self._session, run, at, send)

    def do_fork(self) -> None:
        from marltui.tui.dialogs.checkpoints import ForkDialog

        run, at = self.one_run(), self._selection().checkpoint
        if run is not None:
            fork = partial(self._sender.fork, Run(run.path))
            self._session.dialog = ForkDialog(self._session, run, at, fork)

    def _open_form(self, verb: Verb[Any]) -> None:
        from marltui.tui.dialogs.command import CommandDialog

        if runs := self._selection().runs:
            self._session.dialog = CommandDialog(self._session, verb, _subject(runs), self._give)

    def _give(self, command: Command) -> None:
        runs = self._runs_for(command)
        if command.warning:
            self._confirm(runs, command, command.warning)
        elif command.acts_on_ended:
            self._change(runs, command)
        else:
            self._send(runs, command)

    def _runs_for(self, *commands: Command) -> Sequence[Status]:
        """Of a folded sweep, those that a command bears on: the first, or failing that the next."""
        selection = self._selection()
        if selection.sweep is None or any(run.sweep != selection.sweep for run in selection.runs):
            return selection.runs
        for command in commands:
            if runs := [run for run in selection.runs if bears_on(run, command)]:
                return sorted(runs, key=lambda run: not run.in_queue)
        self._session.tell("refused", f"{selection.sweep} has {tally(selection.runs)}.")
        return []

    def _change(self, runs: Sequence[Status], source: CommandSource) -> None:
        """A run that has ended is changed at its newest checkpoint."""
        if losses := _losses(runs):
            self._confirm(runs, source, losses)
        else:
            self._send(runs, source)

    def _confirm(self, runs: Sequence[Status], source: CommandSource, consequence: str) -> None:
        if len(runs) > 1:
            more = f" and {len(runs) - MOST_RUNS_NAMED} more" if runs[MOST_RUNS_NAMED:] else ""
            names = ", ".join(run.id for run in runs[:MOST_RUNS_NAMED])
            consequence = f"{names}{more}\n\n{consequence}"
        if runs:
            send, verb = partial(self._send, runs, source), getattr(source, "name", "set")
            self._session.dialog = Confirmation(
                self._session, verb, _subject(runs), consequence, send
            )

    def _send(self, runs: Sequence[Status], source: CommandSource) -> None:
        if runs:
            self._sender.send([Run(run.path) for run in runs], source, _subject(runs))


def _toggle(seen_ended: set[Path], run: Run) -> Command:
    """A `p` that was meant as a pause must not restart a run that has just ended."""
    if run.path not in seen_ended and (state := run.status().state).ended:
        raise MarltuiError(f"{run.id} is now {state}. p again resumes it.")
    return pause_or_resume(run)


def _subject(runs: Sequence[Status]) -> str:
    return runs[0].id if len(runs) == 1 else f"{len(runs)} runs"


def _losses(runs: Sequence[Status]) -> str:
    losing = [run for run in runs if run.state.ended and run.saved_iteration < run.iteration]
    return "\n".join(map(_loss_on_resume, losing))


def _loss_on_resume(run: Status) -> str:
    origin = f"iteration {run.saved_iteration}" if run.saved_iteration else "scratch"
    return (
        f"{run.id} starts again from {origin}. The {run.iteration - run.saved_iteration} "
        "iterations since then have no checkpoint, and drop out of its history."
    )
