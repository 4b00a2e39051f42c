"""Replay on disk in increments, so that a checkpoint has only the latest rows left to write.

An increment is written once, as the buffer fills. Each checkpoint that needs it has a hard link to
it, so a checkpoint's folder is whole by itself and can be pruned, forked or copied on its own.
No part of the replay shares a file with the weights, so damage to it costs only that part.
"""

import shutil
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from marltui.learner.checkpoints.salvage import Piece, salvage
from marltui.learner.checkpoints.serialization import load_columns, save_columns
from marltui.learner.data.replay import Replay
from marltui.runs.state.checkpoints import REPLAY_PREFIX, SavedCheckpoint, checksum, is_sound
from marltui.runs.storage.files import link_or_copy, mode_in, sync

# The rows that fill no increment yet are written with each checkpoint, which must stay quick.
LEAST_BYTES = 8 * 2**20
# Each costs every checkpoint a link.
MOST_INCREMENTS = 256
MOST_FILES_NAMED = 5


class Increment:
    def __init__(self, path: Path, checksum: str, end: int) -> None:
        """`end` is how many rows had ever been added, with its last."""
        self.checksum, self.end = checksum, end
        self.move_to(path)

    def move_to(self, path: Path) -> None:
        self.path, self._stamp = path, _stamp_of(path)

    def is_intact(self) -> bool:
        """The file is read again only if something has touched it."""
        if (stamp := _stamp_of(self.path)) != self._stamp and is_sound(self.path, self.checksum):
            self._stamp = stamp
        return stamp is not None and stamp == self._stamp


class Loss(NamedTuple):
    """What damaged files have cost one buffer."""

    files: list[str]
    frames: int
    frames_left: int
    priorities: bool

    def __str__(self) -> str:
        named, more = self.files[:MOST_FILES_NAMED], len(self.files[MOST_FILES_NAMED:])
        files = ", ".join(named) + f" and {more} more" * bool(more)
        lost = [f"{self.frames:,} of its {self.frames + self.frames_left:,} frames"]
        lost = lost * bool(self.frames or not self.priorities)
        lost += ["its priorities"] * self.priorities
        verb = "are" if self.files[1:] else "is"
        return f"has lost {' and '.join(lost)}, since {files} {verb} damaged or missing"


class ReplayArchive:
    def __init__(self, folder: Path) -> None:
        """`folder` holds the increments that are in no checkpoint yet."""
        self._folder = folder
        self._increments: list[Increment] = []
        self._edits = 0

    def keep_up(self, replay: Replay) -> None:
        oldest = replay.added - len(replay)
        if replay.edits != self._edits or not all(x.is_intact() for x in self._increments):
            oldest, self._edits = replay.added, replay.edits  # none of them will do
        for stale in self._increments:
            if stale.end <= oldest and stale.path.parent == self._folder:
                stale.path.unlink(missing_ok=True)
        self._increments = [each for each in self._increments if each.end > oldest]

        waiting = min(replay.added - self._end, len(replay)) * replay.row_bytes
        least = max(LEAST_BYTES, replay.capacity * replay.row_bytes // MOST_INCREMENTS)
        if waiting >= least:
            for piece in replay.pieces(since=self._end):
                for end, columns in _cut(*piece, least_rows=max(least // replay.row_bytes, 1)):
                    self._increments.append(self._write(end, columns))

    def save(self, replay: Replay, state: dict[str, Any], folder: Path) -> dict[str, str]:
        """Moves every tensor out of a replay's `state`. Returns the linked files' checksums."""
        self.keep_up(replay)
        files = [[each.path.name, each.end] for each in self._increments]
        for each in self._increments:
            link_or_copy(each.path, folder / each.path.name)
        for end, columns in replay.pieces(since=self._end):
            save_columns(columns, folder / (name := self._name(f"latest-{end}")))
            files.append([name, end])
        priority = replay.priorities
        if ((priority != 0) & (priority != 1)).any():  # or else the rows imply them
            save_columns([priority], folder / self._name("priority"))
        state.update(increments=files, pieces=[], priority=None)
        state["frames"] = int(priority.count_nonzero())
        return {each.path.name: each.checksum for each in self._increments}

    def saved_in(self, folder: Path) -> None:
        for each in self._increments:
            each.move_to(folder / each.path.name)
        shutil.rmtree(self._folder, ignore_errors=True)

    def load(
        self, state: dict[str, Any] | None, checkpoint: SavedCheckpoint
    ) -> tuple[dict[str, Any] | None, Loss | None]:
        """The inverse of `save`, as far as the files are sound."""
        self._edits, self._increments = 0, []
        shutil.rmtree(self._folder, ignore_errors=True)
        if state is None:
            return None, None
        damaged: list[str] = []

        def read(name: str) -> list[Tensor] | None:
            if is_sound(path := checkpoint.path / Path(name).name, checkpoint.checksums[name]):
                return load_columns(path)
            damaged.append(path.name)
            return None

        pieces = [Piece(end, read(name)) for name, end in state["increments"]]
        # Rows that the state itself holds come after those in files.
        priority, end = state["priority"], state["added"] - sum(len(x[0]) for x in state["pieces"])
        pieces += [Piece(end := end + len(columns[0]), columns) for columns in state["pieces"]]
        frames, has_holes = state["frames"], bool(damaged)
        if (own := self._name("priority")) in checkpoint.checksums:
            priority = next(iter(read(own) or ()), None)

        if has_holes:  # the rows move, so all are written anew, and no damaged file is linked again
            restored, left = salvage(pieces, priority, state["capacity"])
        else:
            restored = state | {"pieces": [each.columns for each in pieces], "priority": priority}
            left = frames
            self._increments = [
                Increment(checkpoint.path / Path(name).name, checkpoint.checksums[name], end)
                for name, end in state["increments"]
                if Path(name).name == self._name(end)  # the latest rows have yet to fill one
            ]
        return restored, Loss(damaged, frames - left, left, own in damaged) if damaged else None

    @property
    def _end(self) -> int:
        return self._increments[-1].end if self._increments else 0

    def _name(self, part: object) -> str:
        return f"{REPLAY_PREFIX}{self._folder.name}-{part}.safetensors"

    def _write(self, end: int, columns: list[Tensor]) -> Increment:
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / self._name(end)
        try:
            save_columns(columns, path)
            path.chmod(mode_in(self._folder))
            sync(path)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return Increment(path, checksum(path), end)


def _cut(end: int, columns: list[Tensor], least_rows: int) -> Iterator[tuple[int, list[Tensor]]]:
    """A whole buffer in one file could be lost to one bad byte."""
    n_rows = len(columns[0])
    n_parts = max(n_rows // least_rows, 1)
    for first, last in pairwise(n_rows * part // n_parts for part in range(n_parts + 1)):
        yield end - n_rows + last, [column[first:last] for column in columns]


def _stamp_of(path: Path) -> tuple[int, int] | None:
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_size, stat.st_mtime_ns
