"""Acting on a study, whose controller has to hear of it along with its runs."""

import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence

from marltui.client.commands import broadcast, remove
from marltui.config.commands import Kill, Pause, Resume, Stop
from marltui.config.verbs import Command
from marltui.errors import MarltuiError
from marltui.launchers.local.queue import joining
from marltui.runs.history.events import Event
from marltui.runs.home import runs_of
from marltui.runs.run import Run
from marltui.runs.state.records import Labels
from marltui.runs.studies import Search, StudyFolder, Trial, trials_of
from marltui.runs.trust import require_trust

POLL_SECONDS = 0.5


def start_controller(folder: StudyFolder, *, even_if_ended: bool = False) -> None:
    """Hand a study to this host's dispatcher if it has none: at its start, or after a reboot."""
    if folder.has_controller() or not (study := folder.read()):
        return
    if study.ended and not even_if_ended:
        return
    if folder.path.stat().st_uid != os.getuid():  # its runs would be this user's
        require_trust(runs_of(folder.name)[:1])
    with joining(folder.name) as dispatcher:
        if not folder.has_controller():  # another viewer may have been quicker
            folder.change_request(dispatcher=dispatcher, host=socket.gethostname())
            if even_if_ended and (study := folder.read()) and study.ended:
                folder.write(study.model_copy(update={"state": "running", "error": None}))


def watch(folder: StudyFolder) -> Iterator[Trial | Search]:
    """The study again and again, until it has ended. A lost controller is replaced."""
    while True:
        if (study := folder.read()) is None:
            raise MarltuiError(f"{folder.name} has been removed.")
        yield study
        if study.ended:
            return
        start_controller(folder)
        time.sleep(POLL_SECONDS)


def steer(
    sweep: str, runs: Sequence[Run], command: Command, say: Callable[[str], None]
) -> Iterator[tuple[Run, Event]]:
    """`broadcast` to a sweep that may be a study. Runs stopped as weak aren't resumed."""
    folder = StudyFolder(sweep)
    study = folder.read_if_whole()
    halts = isinstance(command, Pause | Stop | Kill) and study is not None and not study.ended
    if study is None or not (halts or isinstance(command, Resume)):
        yield from broadcast(runs, command, say)
    elif isinstance(command, Resume):
        if study.state == "finished" or (isinstance(study, Trial) and study.ended):
            more = " To extend it, search again with more --trials." * isinstance(study, Search)
            raise MarltuiError(f"{sweep} has {study.state}.{more}")
        while folder.request().state == "stopped" and folder.has_controller():
            time.sleep(POLL_SECONDS)
        yield from broadcast(_needed(folder.read_current() or study), command, say)
        folder.change_request(state="running")  # last, or the runs would pass for stopped by hand
        start_controller(folder, even_if_ended=True)
    elif isinstance(study, Trial) and not isinstance(command, Pause):
        cancel(folder)
    else:
        folder.change_request(state="paused" if isinstance(command, Pause) else "stopped")
        yield from broadcast(runs, command, say)
        if not isinstance(command, Pause):
            _await_end(folder)


def toggle(name: str) -> Command:
    folder = StudyFolder(name)
    return Pause() if folder.request().state == "running" and folder.has_controller() else Resume()


def cancel(folder: StudyFolder) -> None:
    """Stop a trial, and wait until its controller has removed the forks."""
    folder.change_request(state="stopped")
    _await_end(folder)


def _await_end(folder: StudyFolder) -> None:
    for _ in watch(folder):
        pass


def remove_with_studies(runs: Sequence[Run]) -> None:
    """A run takes its trials along, and a study goes with the last of its runs."""
    folders = [StudyFolder(x) for x in {y.sweep for y in map(Run.status, runs) if y.study} if x]
    for folder in folders:
        if (study := folder.read_if_whole()) and not study.ended:
            raise MarltuiError(f"{study.name} is going on. End it first: marltui stop {study.name}")
    trials = [folder for run in runs for folder, trial in trials_of(run) if not trial.keep]
    remove(runs)
    for folder in trials:
        cancel(folder)
        clear_away(folder)
    for folder in folders:
        _remove_if_empty(folder)


def clear_away(trial: StudyFolder) -> None:
    """Remove an ended trial's forks, but for those that the user has resumed or labelled."""
    untouched = (
        x for x in runs_of(trial.name) if x.status().state.ended and x.labels() == Labels()
    )
    remove([run for run in untouched if run.checkpoints.newest() is None])
    _remove_if_empty(trial)


def _remove_if_empty(folder: StudyFolder) -> None:
    """A search whose winner was renamed keeps its `best.yaml`."""
    study = folder.read_if_whole() and folder.read_current()
    if not runs_of(folder.name) and not (isinstance(study, Search) and study.members()):
        folder.remove()


def _needed(study: Trial | Search) -> list[Run]:
    if isinstance(study, Trial):
        return study.members()
    going = (x.runs if x.state == "running" else x.confirming for x in study.candidates)
    return [run for names in going for run in map(study.member, names) if run]
