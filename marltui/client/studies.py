"""Acting on a study, whose controller has to hear of it along with its runs."""

import os
import time
from collections.abc import Callable, Iterator, Sequence

from marltui.client.commands import broadcast, remove
from marltui.config.commands import Kill, Pause, Resume, Stop
from marltui.config.verbs import Command
from marltui.errors import MarltuiError
from marltui.processes import spawn
from marltui.runs.events import Event
from marltui.runs.home import runs_of
from marltui.runs.lock import take_lock
from marltui.runs.run import Run
from marltui.runs.studies import Search, StudyFolder, Trial, trials_of

POLL_SECONDS = 0.5


def start_controller(folder: StudyFolder, lock: int) -> None:
    if code := spawn(folder.path, folder.log_path, "marltui.studies", [lock]).wait():
        raise MarltuiError(f"The controller couldn't start: Python exited with status {code}.")


def revive(folder: StudyFolder, *, even_if_ended: bool = False) -> None:
    """Give a study a controller if it lacks one, as it does after a reboot."""
    study = folder.read()
    if study is None or (study.ended and not even_if_ended) or folder.has_controller():
        return
    if (lock := take_lock(folder.lock_path, patience=1)) is not None:
        try:
            if even_if_ended and (study := folder.read()):
                folder.write(study.model_copy(update={"state": "running", "error": None}))
            start_controller(folder, lock)
        finally:
            os.close(lock)


def watch(folder: StudyFolder) -> Iterator[Trial | Search]:
    """The study again and again, until it has ended and its controller has left."""
    while True:
        going = folder.has_controller()
        if (study := folder.read()) is None:
            raise MarltuiError(f"{folder.name} has been removed.")
        yield study
        if study.ended and not going:
            return
        revive(folder)
        time.sleep(POLL_SECONDS)


def steer(
    sweep: str, runs: Sequence[Run], command: Command, say: Callable[[str], None]
) -> Iterator[tuple[Run, Event]]:
    """As `broadcast`. A search's runs that it has stopped itself aren't resumed."""
    folder = StudyFolder(sweep)
    study = folder.read_if_whole()
    halts = isinstance(command, Pause | Stop | Kill) and study is not None and not study.ended
    if study is None or not (halts or isinstance(command, Resume)):
        yield from broadcast(runs, command, say)
    elif isinstance(command, Resume):
        if study.state == "finished" or (isinstance(study, Trial) and study.ended):
            more = " To extend it, search again with more --trials." * isinstance(study, Search)
            raise MarltuiError(f"{sweep} has {study.state}.{more}")
        while folder.wish().state == "stopped" and folder.has_controller():
            time.sleep(POLL_SECONDS)
        yield from broadcast(_needed(folder.read() or study, runs), command, say)
        folder.change_wish(state="running")  # last, or it would take them for stopped by hand
        revive(folder, even_if_ended=True)
    elif isinstance(study, Trial) and not isinstance(command, Pause):
        cancel(folder)
    else:
        folder.change_wish(state="paused" if isinstance(command, Pause) else "stopped")
        yield from broadcast(runs, command, say)
        if not isinstance(command, Pause):
            *_, study = watch(folder)


def toggle(name: str) -> Command:
    folder = StudyFolder(name)
    return Pause() if folder.wish().state == "running" and folder.has_controller() else Resume()


def cancel(folder: StudyFolder) -> None:
    """Returns once its controller has removed the forks, if the trial was still going."""
    folder.change_wish(state="stopped")
    for _ in watch(folder):
        pass


def remove_with_studies(runs: Sequence[Run]) -> None:
    """A run takes its trials along, and a study goes with the last of its runs."""
    folders = [StudyFolder(x) for x in {y.sweep for y in map(Run.status, runs) if y.study} if x]
    for folder in folders:
        if (study := folder.read_if_whole()) and not study.ended:
            raise MarltuiError(f"{study.name} is going on. End it first: marltui stop {study.name}")
    remove(runs)
    for folder in (x for run in runs for x, trial in trials_of(run) if not trial.keep):
        cancel(folder)
        remove(runs_of(folder.name))
        folders.append(folder)
    for folder in folders:
        if not runs_of(folder.name):
            folder.remove()


def _needed(study: Trial | Search, runs: Sequence[Run]) -> Sequence[Run]:
    if isinstance(study, Trial):
        return runs
    going = (x.runs if x.state == "running" else x.confirming for x in study.candidates)
    ids = {name for names in going for name in names}
    return [run for run in runs if run.id in ids]
