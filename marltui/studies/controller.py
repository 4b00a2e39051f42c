"""The loop that takes a study from step to step."""

import errno
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from marltui.errors import one_line
from marltui.notifications import notify
from marltui.processes import leave_deleted_directory
from marltui.runs.migrations.studies import complete_search
from marltui.runs.studies import Search, StudyFolder, Trial
from marltui.studies.search import SearchController
from marltui.studies.trial import TrialController

POLL_SECONDS = 0.5
# A search's clock is saved this often, even if nothing else has changed.
SAVE_SECONDS = LONGEST_DELAY_SECONDS = 10
# A busy Slurm mustn't end a study. A full disk or a file server's outage never does.
MOST_FAULTS_IN_A_ROW = 6
_PASSING = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN}


def control(folder: StudyFolder, dispatcher: str) -> None:
    """Step the study until it ends, is removed, or is given to another dispatcher."""
    if (study := folder.read_current()) is None:
        return

    def give_way_to_a_successor() -> None:
        """A viewer on another host replaces a dispatcher that has been silent for long."""
        if folder.request().dispatcher != dispatcher:
            raise SystemExit

    def save() -> None:
        give_way_to_a_successor()
        folder.write(study)

    faults, saved, saved_at = 0, "", 0.0
    stepper = cache(lambda: _stepper(folder, study, save))
    while True:
        try:
            give_way_to_a_successor()
            if not study.ended:
                leave_deleted_directory()
                stepper()()
            content = study.model_dump_json(exclude={"seconds"})
            if content != saved or time.monotonic() - saved_at > SAVE_SECONDS:
                save()
                saved, saved_at = content, time.monotonic()
        except Exception as error:
            with suppress(OSError), folder.log_path.open("a") as log:
                traceback.print_exc(file=log)
            faults += 1
            if faults < MOST_FAULTS_IN_A_ROW or _may_pass(error):
                time.sleep(min(POLL_SECONDS * 2 ** min(faults, 10), LONGEST_DELAY_SECONDS))
            elif study.ended:  # even that can't be written down
                break
            else:
                study.state, study.error = "failed", one_line(error)
        else:
            if study.ended:
                break
            faults = 0
            time.sleep(POLL_SECONDS)
    if study.state in ("finished", "failed"):
        notify(study.name, study.state, f"{study.name}: {study}")


def give_up(folder: StudyFolder, cause: str) -> None:
    if (study := folder.read()) is not None:
        study.state, study.error = "failed", cause
        folder.write(study)
        notify(study.name, study.state, f"{study.name}: {study}")


def _may_pass(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in _PASSING


def _stepper(
    folder: StudyFolder, study: Trial | Search, save: Callable[[], None]
) -> Callable[[], None]:
    if isinstance(study, Trial):
        return TrialController(folder, study).step
    complete_search(folder.path, next((run.path for run in study.members()), None))
    return controller_for(folder, study, save).step


def controller_for(
    folder: StudyFolder, search: Search, save: Callable[[], None]
) -> SearchController:
    from marltui.studies.halving import Halving  # brings Optuna, which is an extra
    from marltui.studies.population import Population

    return (Population if search.method == "pbt" else Halving)(folder, search, save)
