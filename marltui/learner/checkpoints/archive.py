"""Replay on disk in increments, so that a checkpoint has only the latest rows left to write.

An increment is written once, as the buffer fills. Each checkpoint that needs it has a hard link to
it, so a checkpoint's folder is whole by itself and can be pruned, forked or copied on its own.
"""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

from marltui.learner.checkpoints.serialization import load_columns, save_columns
from marltui.learner.data.replay import Replay
from marltui.runs.checkpoints import REPLAY_PREFIX, SavedCheckpoint, checksum
from marltui.runs.files import link_or_copy, mode_in, sync

# The rows that fill no increment yet go into the checkpoint's own file, which must stay quick.
LEAST_BYTES = 8 * 2**20
# Each costs every checkpoint a link.
MOST_INCREMENTS = 256


class Increment(NamedTuple):
    path: Path
    checksum: str
    end: int
    """How many rows had ever been added, with its last."""


class ReplayArchive:
    def __init__(self, folder: Path) -> None:
        """`folder` holds the increments that are in no checkpoint yet."""
        self._folder = folder
        self._increments: list[Increment] = []
        self._edits = 0

    def keep_up(self, replay: Replay) -> None:
        oldest = replay.added - len(replay)
        if replay.edits != self._edits or not all(x.path.exists() for x in self._increments):
            oldest, self._edits = replay.added, replay.edits  # none of them will do
        for stale in self._increments:
            if stale.end <= oldest and stale.path.parent == self._folder:
                stale.path.unlink(missing_ok=True)
        self._increments = [each for each in self._increments if each.end > oldest]

        waiting = min(replay.added - self._end, len(replay)) * replay.row_bytes
        if waiting >= max(LEAST_BYTES, replay.capacity * replay.row_bytes // MOST_INCREMENTS):
            for end, columns in replay.pieces(since=self._end):
                self._increments.append(self._write(end, columns))

    def save(self, replay: Replay, state: dict[str, Any], folder: Path) -> dict[str, str]:
        """Moves what is archived out of a replay's `state`. Returns the linked files' checksums."""
        self.keep_up(replay)
        state["pieces"] = [columns for _, columns in replay.pieces(since=self._end)]
        state["increments"] = [[each.path.name, each.end] for each in self._increments]
        for each in self._increments:
            link_or_copy(each.path, folder / each.path.name)
        return {each.path.name: each.checksum for each in self._increments}

    def saved_in(self, folder: Path) -> None:
        self._increments = [x._replace(path=folder / x.path.name) for x in self._increments]
        shutil.rmtree(self._folder, ignore_errors=True)

    def load(self, state: dict[str, Any], checkpoint: SavedCheckpoint) -> None:
        """The inverse of `save`."""
        self._edits = 0
        self._increments = [
            Increment(checkpoint.path / Path(name).name, checkpoint.checksums[name], end)
            for name, end in state.pop("increments")
        ]
        state["pieces"][:0] = [load_columns(each.path) for each in self._increments]
        shutil.rmtree(self._folder, ignore_errors=True)

    @property
    def _end(self) -> int:
        return self._increments[-1].end if self._increments else 0

    def _write(self, end: int, columns: list[Any]) -> Increment:
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / f"{REPLAY_PREFIX}{self._folder.name}-{end}.safetensors"
        try:
            save_columns(columns, path)
            path.chmod(mode_in(self._folder))
            sync(path)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return Increment(path, checksum(path), end)
