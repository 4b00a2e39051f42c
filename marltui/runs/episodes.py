"""Playing an episode into a GIF, in a process of its own: the caller needn't have torch."""

from pathlib import Path
from typing import Any

from marltui.errors import MarltuiError
from marltui.processes import Job
from marltui.runs.run import Run
from marltui.runs.state.checkpoints import SavedCheckpoint
from marltui.runs.trust import require_trust

STEP_MILLISECONDS = 100


def playable(run: Run, at: str | None) -> SavedCheckpoint:
    saved = run.find_checkpoint(at)
    require_trust([run])
    saved.verify()
    return saved


class Recording(Job):
    """A job whose `progress` counts steps. The result has `steps`, and `returns` by group."""

    def __init__(
        self, run: Run, checkpoint: Path, seed: int, out: Path, *, quiet: bool = True
    ) -> None:
        places = {"folder": run.path, "checkpoint": checkpoint, "out": out.absolute()}
        super().__init__("playback:record", quiet=quiet, prints=False, seed=seed, **places)

    def result(self) -> Any:
        try:
            return super().result()
        except MarltuiError as error:
            raise MarltuiError(f"Playing the episode failed. {error}") from None
