"""The loop that takes a study from step to step."""

import time
import traceback
from collections.abc import Callable
from contextlib import suppress

from marltui.errors import one_line
from marltui.notifications import notify
from marltui.runs.status import HEARTBEAT_SECONDS
from marltui.runs.studies import Search, StudyFolder, Trial
from marltui.studies.search import SearchController
from marltui.studies.trial import TrialController

POLL_SECONDS = 0.5
# A Slurm that is busy mustn't end it. A full disk or a file server's outage never does.
MOST_FAULTS_IN_A_ROW = 6


def control(folder: StudyFolder) -> None:
    if (study := folder.read()) is None:
        return
    faults, written = 0, (0.0, "")
    step = _stepper(folder, study)
    while folder.path.exists():
        try:
            if not study.ended:
                step()
            content = study.model_dump_json(exclude={"seconds"})
            if content != written[1] or time.monotonic() - written[0] > HEARTBEAT_SECONDS:
                folder.write(study)
                written = time.monotonic(), content
            faults = 0
        except Exception as error:
            with suppress(OSError):
                traceback.print_exc()
            if (faults := faults + 1) >= MOST_FAULTS_IN_A_ROW and not isinstance(error, OSError):
                study.state, study.error = "failed", one_line(error)
            time.sleep(min(POLL_SECONDS * 2 ** min(faults, 10), HEARTBEAT_SECONDS))
            continue
        if study.ended:
            break
        time.sleep(POLL_SECONDS)
    if study.state in ("finished", "failed"):
        notify(study.name, study.state, f"{study.name}: {study}")


def _stepper(folder: StudyFolder, study: Trial | Search) -> Callable[[], None]:
    if isinstance(study, Trial):
        return TrialController(folder, study).step
    return controller_for(folder, study).step


def controller_for(folder: StudyFolder, search: Search) -> SearchController:
    from marltui.studies.halving import Halving  # brings Optuna, which is an extra
    from marltui.studies.population import Population

    return (Population if search.method == "pbt" else Halving)(folder, search)
