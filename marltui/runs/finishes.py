"""The checkpoints that a run finished at, which outlast its being extended."""

from marltui.runs.run import Run
from marltui.runs.studies import Search, StudyFolder

MOST_FINISHES = 5


def lasting_finishes(run: Run) -> list[str]:
    """The latest few, since results were reported from them. A population's rounds are none."""
    finishes = [each.id for each in run.checkpoints.saved() if each.reason == "finish"]
    if finishes and (manifest := run.manifest()).study and (sweep := run.sweep(manifest)):
        study = StudyFolder(sweep).read_if_whole()
        if isinstance(study, Search) and study.method == "pbt":
            return []
    return finishes[-MOST_FINISHES:]
