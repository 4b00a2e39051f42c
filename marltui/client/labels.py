"""A run's tags, note and name."""

import re
import socket
import sys
from collections.abc import Sequence

from marltui import formatting
from marltui.errors import MarltuiError, UsageError
from marltui.runs.home import check_name
from marltui.runs.run import Run
from marltui.runs.studies import StudyFolder, trials_of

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
    """An empty one removes it."""
    if len(text) > LONGEST_NOTE:
        raise UsageError(f"A note can have {LONGEST_NOTE:,} characters at most.")
    text = formatting.printable(text).encode(errors="replace").decode()
    run.change_labels(note=text.strip() or None)


def rename(run: Run, name: str) -> Run:
    """It leaves any sweep, since that goes by its runs' names."""
    check_name(name)
    status = run.status()
    followed = sys.platform == "linux" and status.host == socket.gethostname()
    if not status.state.ended and (
        status.in_queue or status.job or status.external or not followed
    ):
        raise MarltuiError(f"{run.id} can't be renamed until it has ended.")
    trials, own = trials_of(run), StudyFolder(status.sweep or "").read_if_whole()
    for study in (own, *(trial for _, trial in trials)):
        if study and not study.ended:
            raise MarltuiError(f"{run.id} can't be renamed until {study.name} has ended.")
    if (target := run.path.with_name(name)).exists():
        raise UsageError(f"{target} is there already.")
    renamed = Run(run.path.rename(target))
    for folder, trial in trials:
        folder.write(trial.model_copy(update={"run": str(renamed.path)}))
    return renamed
