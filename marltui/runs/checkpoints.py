"""Which checkpoints a run has. What is inside one is the learner's business."""

import re
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from marltui.errors import MarltuiError, UsageError, suggest
from marltui.runs.changes import Steering
from marltui.runs.files import DamagedFileError, Record, read_record, sync, write_record

Reason = Literal["manual", "interval", "stop", "finish", "change", "rollback", "fork"]

_ID = re.compile(r"(\d+)-i\d+")
STEERING = "steering.json"
_INFO = "checkpoint.json"


class CheckpointInfo(Record):
    iteration: int
    frames: int
    reason: Reason
    created: float
    metrics_segment: int
    """The segment that holds the history up to here."""


class SavedCheckpoint(CheckpointInfo):
    id: str
    path: Path

    def steering(self) -> Steering:
        if (steering := read_record(self.path / STEERING, Steering)) is None:
            raise DamagedFileError(self.path / STEERING)
        return steering


class CheckpointStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._draft = folder / ".draft"

    def saved(self) -> list[SavedCheckpoint]:
        """Oldest first."""
        checkpoints = []
        for _, path in self._numbered():
            try:
                info = read_record(path / _INFO, CheckpointInfo)
            except DamagedFileError:
                continue
            if info is not None:
                checkpoints.append(SavedCheckpoint(id=path.name, path=path, **dict(info)))
        return checkpoints

    def newest(self) -> SavedCheckpoint | None:
        """Refuses to pass over a damaged one, which would lose training without a word."""
        saved, folders = self.saved(), [path for _, path in self._numbered()]
        if folders and (not saved or saved[-1].path != folders[-1]):
            raise MarltuiError(
                f"The checkpoint {folders[-1]} is damaged. Move it away to resume from the one "
                "before it."
            )
        return saved[-1] if saved else None

    def find(self, reference: str | None) -> SavedCheckpoint:
        """By id or by iteration; by default the newest."""
        saved = self.saved()
        for each in reversed(saved):
            if reference in (None, each.id, str(each.iteration)):
                return each
        if not saved:
            raise MarltuiError("The run has no checkpoint yet. Take one with `marltui checkpoint`.")
        ids = [each.id for each in saved]
        raise UsageError(f"There is no checkpoint {reference!r}. {suggest(reference, ids)}")

    def add(
        self,
        write: Callable[[Path], None],
        *,
        iteration: int,
        frames: int,
        reason: Reason,
        metrics_segment: int,
    ) -> str:
        """Have `write` fill a folder, which then appears whole or not at all. Returns its id."""
        info = CheckpointInfo(
            iteration=iteration,
            frames=frames,
            reason=reason,
            created=time.time(),
            metrics_segment=metrics_segment,
        )
        number = max((number for number, _ in self._numbered()), default=0) + 1
        checkpoint_id = f"{number:04d}-i{iteration}"
        self._clear_draft()
        self._draft.mkdir(parents=True)
        try:
            write(self._draft)
            write_record(self._draft / _INFO, info)
            for path in (*self._draft.iterdir(), self._draft):
                sync(path)
            self._draft.rename(self._folder / checkpoint_id)
            sync(self._folder)
        finally:
            self._clear_draft()
        return checkpoint_id

    def prune(self, keep: int) -> None:
        """Keep the newest `keep` automatic checkpoints, and all manual ones and those that undo."""
        automatic = [saved for saved in self.saved() if saved.reason not in ("manual", "change")]
        for saved in automatic[:-keep]:
            saved.path.rename(self._draft)  # so that no reader meets half of it
            self._clear_draft()

    def _numbered(self) -> list[tuple[int, Path]]:
        matches = ((_ID.fullmatch(path.name), path) for path in self._folder.glob("*"))
        return sorted((int(match[1]), path) for match, path in matches if match)

    def _clear_draft(self) -> None:
        shutil.rmtree(self._draft, ignore_errors=True)
