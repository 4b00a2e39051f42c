"""The keys that act on runs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from marltui import formatting
from marltui.client import studies
from marltui.client.commands import bears_on, pause_or_resume
from marltui.config.commands import VERBS, Checkpoint, Freeze, Kill, Pause, Resume, Set, Stop
from marltui.config.verbs import Command, Verb
from marltui.errors import MarltuiError
from marltui.runs.control.status import Status, tally
from marltui.runs.home import runs_of
from marltui.runs.run import Run
from marltui.runs.state.records import State
from marltui.runs.trust import needs_trust, trust, warning_about
from marltui.tui.dialogs.base import Confirmation
from marltui.tui.dialogs.checkpoints import ForkDialog, RollbackDialog
from marltui.tui.dialogs.command import CommandDialog
from marltui.tui.dialogs.labels import LabelsDialog
from marltui.tui.dialogs.sharing import SharingDialog
from marltui.tui.sender import CommandSender, CommandSource
from marltui.tui.session import Session
from marltui.tui.views import Choice

_NEED_NETWORKS = ("share", "freeze", "fork", "rollback", "watch", "evaluate", "try")


class Selection(NamedTuple):
    run: Status | None
    marked: Sequence[Status] = ()
    group: str | None = None
    checkpoint: str | None = None
    sweep: str | None = None
    """The folded sweep under the cursor. Its runs count as marked, unless others are."""

    @property
    def runs(self) -> Sequence[Status]:
        return self.marked or ([self.run] if self.run else [])


class RunActions:
    def __init__(
        self,
        session: Session,
        selection: Callable[[], Selection],
        afterwards: Callable[[], None] = lambda: None,
    ) -> None:
        """`afterwards` follows whatever may have deleted or renamed a run."""
        self._session, self._selection = session, selection
        self.sender = CommandSender(session, afterwards)

    @property
    def forms(self) -> list[Choice]:
        """The palette's entries for the commands that have no key of their name."""
        return [
            Choice(f"{name}: {verb.summary}", "command", partial(self._open_form, verb))
            for name, verb in VERBS.items()
            if not (self._session.read_only or hasattr(self, f"do_{name}"))
        ]

    @property
    def footer_words(self) -> dict[str, str]:
        """The footer leaves out what the selected runs can't do."""
        runs, words = self._selection().runs, {}
        if runs and all(run.state.ended or run.state is State.PAUSED for run in runs):
            words["pause"] = "" if all(run.state is State.FINISHED for run in runs) else "resume"
        if runs and all(run.state.ended for run in runs):
            words |= {"checkpoint": "", "stop": ""}
        if runs and all(run.external for run in runs):
            takes = {x for run in runs if run.external and run.pid for x in run.external.takes}
            takes |= {"pause"} if "pause" in words else set()
            needs = {"pause": "pause", "checkpoint": "checkpoint", "edit": "set"}
            words |= {action: "" for action, needed in needs.items() if needed not in takes}
            words |= dict.fromkeys(_NEED_NETWORKS, "")
        return words

    def one_run(self, *, with_networks: bool = True) -> Status | None:
        """The selected run, for a key that takes only one. A refusal is shown to the user."""
        selection = self._selection()
        if selection.sweep is not None:
            self._session.tell("refused", f"{selection.sweep} is a sweep. Enter shows its runs.")
        elif (run := selection.run) and run.external and with_networks:
            self._session.tell("refused", f"{run.id} runs your own trainer, which can't do that.")
            return None
        return selection.run

    def once_trusted(self, runs: Sequence[Status], act: Callable[[], object]) -> None:
        """Do something that runs the runs' code, after asking if any is another user's."""

        def agree() -> None:
            for run in strangers:
                trust(run)
            act()

        strangers: list[Run] = []
        with suppress(MarltuiError, OSError):  # the act says what is wrong
            strangers = [x for x in (Run(run.path) for run in runs) if needs_trust(x)]
        if strangers:
            consequence = f"{warning_about(strangers)} You won't be asked again."
            self._ask("trust", _subject(runs), consequence, agree)
        else:
            act()

    def try_out(self, run: Status, overrides: list[str]) -> None:
        def start() -> str:
            from marltui.studies.start_trial import start_trial  # brings Hydra

            return f"{start_trial(Run(run.path), overrides).name} is trying {change}"

        change = " ".join(overrides)
        self.once_trusted([run], partial(self.sender.perform, f"trial of {change}", start))

    def do_label(self) -> None:
        if (run := self.one_run(with_networks=False)) is not None:
            self._session.dialog = LabelsDialog(self._session, run, self.sender.perform)

    def do_delete(self) -> None:
        def delete() -> str:
            studies.remove_with_studies([Run(run.path) for run in runs])
            return f"deleted {_subject(runs)}"

        if runs := self._selection().runs:
            lost = f"{_named(runs)}The history and every checkpoint go, for good."
            act = partial(self.sender.perform, f"delete {_subject(runs)}", delete)
            self._ask("delete", _subject(runs), lost, act)

    def do_pause(self) -> None:
        if study := self._study():
            self._steer(study, None)
            return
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
        run, group = self.one_run(), self._selection().group
        if run is not None and not run.groups:
            self._session.tell("refused", f"share: {run.id} hasn't built its groups.")
        elif run is not None:
            send, try_out = partial(self._change, [run]), partial(self.try_out, run)
            self._session.dialog = SharingDialog(self._session, run, group, send, try_out)

    def do_edit(self) -> None:
        from marltui.tui.dialogs.edit import EditDialog  # brings the config's schema

        selection = self._selection()
        if runs := self._runs_for(Set(values={})):
            send, subject = partial(self._change, runs), _subject(runs)
            try_out = None if runs[1:] or runs[0].external else partial(self.try_out, runs[0])
            self._session.dialog = EditDialog(
                self._session, subject, runs[0], selection.group, send, try_out
            )

    def do_rollback(self) -> None:
        run, at = self.one_run(), self._selection().checkpoint
        if run is not None:
            send = partial(self._send, [run])
            self._session.dialog = RollbackDialog(self._session, run, at, send)

    def do_fork(self) -> None:
        run, at = self.one_run(), self._selection().checkpoint
        if run is not None:
            fork = partial(self.sender.fork, Run(run.path))
            dialog = partial(ForkDialog, self._session, run, at, fork)
            self.once_trusted([run], lambda: setattr(self._session, "dialog", dialog()))

    def _open_form(self, verb: Verb[Any]) -> None:
        if runs := self._selection().runs:
            self._session.dialog = CommandDialog(self._session, verb, _subject(runs), self._give)

    def _study(self) -> str | None:
        """A trial or a search is paused and stopped as a whole, unless runs are marked."""
        selection = self._selection()
        whole = selection.sweep or (selection.run and not selection.marked and selection.run.sweep)
        is_study = all(run.study and run.sweep == whole for run in selection.runs)
        return whole if whole and is_study else None

    def _steer(self, study: str, command: Command | None) -> None:
        """Send a command to a whole study. Without one, pause the study or resume it."""

        def steer() -> str:
            given = command or studies.toggle(study)
            for _ in studies.steer(study, runs_of(study), given, lambda message: None):
                pass
            return f"{given}, on {study}"

        self.sender.perform(f"{command or 'pause or resume'}, on {study}", steer)

    def _give(self, command: Command) -> None:
        if isinstance(command, Stop | Kill) and (study := self._study()):
            act = partial(self._steer, study, command)
            self._ask(command.name, study, "All of its runs end.", act)
            return
        runs = self._runs_for(command)
        if command.warning:
            self._confirm(runs, command, command.warning)
        elif command.acts_on_ended:
            self._change(runs, command)
        else:
            self._send(runs, command)

    def _runs_for(self, *commands: Command) -> Sequence[Status]:
        """The selected runs. In a folded sweep, only those for the first command that has any."""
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
        if runs:
            send, verb = partial(self._send, runs, source), getattr(source, "name", "set")
            self._ask(verb, _subject(runs), _named(runs) + consequence, send)

    def _ask(self, verb: str, subject: str, consequence: str, act: Callable[[], None]) -> None:
        self._session.dialog = Confirmation(self._session, verb, subject, consequence, act)

    def _send(self, runs: Sequence[Status], source: CommandSource) -> None:
        if runs:
            send = partial(self.sender.send, [Run(x.path) for x in runs], source, _subject(runs))
            starts = getattr(source, "acts_on_ended", True)
            self.once_trusted([run for run in runs if starts and run.state.ended], send)


def _toggle(seen_ended: set[Path], run: Run) -> Command:
    """A `p` that was meant as a pause must not restart a run that has just ended."""
    if run.path not in seen_ended and (state := run.status().state).ended:
        raise MarltuiError(f"{run.id} is now {state}. p again resumes it.")
    return pause_or_resume(run)


def _named(runs: Sequence[Status]) -> str:
    return f"{formatting.some([run.id for run in runs])}\n\n" if len(runs) > 1 else ""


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
