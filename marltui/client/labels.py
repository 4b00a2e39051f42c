"""A run's tags, note and name."""

import re
import socket
import sys
from collections.abc import Sequence

from marltui import formatting
from marltui.errors import MarltuiError, UsageError
from marltui.runs.home import check_name
from marltui.runs.run import Run
from marltui.runs.studies import StudyFolder, Trial, trials_of

LONGEST_TAG, LONGEST_NOTE = 64, 10_000


def tag(runs: Sequence[Run], added: Sequence[str], removed: Sequence[str]) -> None:
    for each in added:
        if not (re.fullmatch(rf"[^\s!]\S{{0,{LONGEST_TAG - 1}}}", each) and each.isprintable()):
            raise UsageError(
                f"{each[: LONGEST_TAG + 1]!r} can't be a tag. It is one word of up to "
                f"{LONGEST_TAG} characters, which doesn't begin with `!`."
            )
    for run in runs:
        tags = dict.fromkeys([*run.labels().tags, *added])
        run.change_labels(tags=[each for each in tags if each not in removed])


def note(run: Run, text: str) -> None:
    """Set a run's note. An empty text removes it."""
    if len(text) > LONGEST_NOTE:
        raise UsageError(f"A note can have {LONGEST_NOTE:,} characters at most.")
    text = formatting.printable(text).encode(errors="replace").decode()
    run.change_labels(note=text.strip() or None)


def rename(run: Run, name: str) -> Run:
    """A renamed run leaves its sweep, since a sweep goes by its runs' names."""
    check_name(name)
    status = run.status()
    followed = sys.platform == "linux" and status.host == socket.gethostname()
    is_tied = status.in_queue or status.job or status.external or not followed
    if is_tied and not status.state.ended:
        raise MarltuiError(f"{run.id} can't be renamed until it has ended.")
    folders = [folder for folder, _ in trials_of(run)]
    if (manifest := run.manifest()).study:
        folders.append(StudyFolder(manifest.sweep or ""))
    studies = [(x, study) for x in folders if x.read_if_whole() and (study := x.read_current())]
    for _, study in studies:
        if not study.ended:
            raise MarltuiError(f"{run.id} can't be renamed until {study.name} has ended.")
    if (target := run.path.with_name(name)).exists():
        raise UsageError(f"{target} is there already.")
    subjects = [study for _, study in studies if isinstance(study, Trial) and study.is_of(run)]
    renamed = Run(run.path.rename(target))
    for trial in subjects:
        trial.refer_to(renamed)
    for folder, study in studies:
        study.follow_renames()
        folder.write(study)
    return renamed
