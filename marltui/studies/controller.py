"""The loop that takes a study from step to step."""

import time
import traceback
from collections.abc import Callable

from marltui.errors import one_line
from marltui.notifications import notify
from marltui.runs.status import HEARTBEAT_SECONDS
from marltui.runs.studies import Search, StudyFolder, Trial

POLL_SECONDS = 0.5
# A file server's hiccup, or a Slurm that is busy, mustn't end it.
MOST_FAULTS_IN_A_ROW = 6


def control(folder: StudyFolder) -> None:
    if (study := folder.read()) is None:
        return
    faults, written = 0, (0.0, "")
    step = _stepper(folder, study)
    while not study.ended and folder.path.exists():
        try:
            step()
            faults = 0
        except Exception as error:
            traceback.print_exc()
            if (faults := faults + 1) == MOST_FAULTS_IN_A_ROW:
                study.state, study.error = "failed", one_line(error)
        content = study.model_dump_json(exclude={"seconds"})
        if content != written[1] or time.monotonic() - written[0] > HEARTBEAT_SECONDS:
            folder.write(study)
            written = time.monotonic(), content
        if not study.ended:
            time.sleep(POLL_SECONDS * 2**faults)
    if study.state in ("finished", "failed"):
        notify(study.name, study.state, f"{study.name}: {study}")


def _stepper(folder: StudyFolder, study: Trial | Search) -> Callable[[], None]:
    """Only a search needs Optuna."""
    if isinstance(study, Trial):
        from marltui.studies.trial import TrialController

        return TrialController(folder, study).step
    from marltui.studies.launch import controller_for

    return controller_for(folder, study).step
