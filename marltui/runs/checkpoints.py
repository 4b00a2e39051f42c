"""Which checkpoints a run has, and whether they are whole. Their content is the learner's."""

import hashlib
import math
import re
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from marltui import formatting
from marltui.errors import MarltuiError, UsageError, suggest
from marltui.runs.changes import Steering
from marltui.runs.files import DamagedFileError, Record, mode_in, read_record, sync, write_record
from marltui.runs.segments import Segment, branch_points, read_index

Reason = Literal[
    "manual", "interval", "best", "stop", "finish", "change", "rollback", "fork", "pause"
]
Checksums = Mapping[str, str]
"""From a file's name to its SHA-256."""

_ID = re.compile(r"(\d+)-i\d+(\.damaged)?")
STEERING = "steering.json"
REPLAY_PREFIX = "replay-"
_INFO = "checkpoint.json"


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def number_of(checkpoint_id: str) -> int:
    return int(checkpoint_id.partition("-")[0])


def merit(value: float | None, mode: Literal["max", "min"]) -> float:
    """Higher is better, whatever the mode."""
    if value is None or math.isnan(value):
        return -math.inf
    return value if mode == "max" else -value


class Score(Record):
    """`experiment.score`, and its value if it has been measured."""

    key: str
    mode: Literal["max", "min"]
    value: float | None = None

    def __str__(self) -> str:
        return f"{self.key} {'–' if self.value is None else formatting.number(self.value)}"


class CheckpointInfo(Record):
    iteration: int
    frames: int
    reason: Reason
    created: float
    metrics_segment: int
    """The segment that holds the history up to here."""
    returns: dict[str, float] = {}
    """Each group's latest training returns, averaged."""
    score: Score | None = None
    command_id: str | None = None
    """The command that it carries out."""
    checksums: dict[str, str] = {}


class SavedCheckpoint(CheckpointInfo):
    id: str
    path: Path
    abandoned: bool = False
    """It is on a stretch that a rollback has cut from the history."""

    def steering(self) -> Steering:
        if (steering := read_record(self.path / STEERING, Steering)) is None:
            raise DamagedFileError(self.path / STEERING)
        return steering

    def verify(self, *, with_replay: bool = True) -> None:
        for name, expected in self.checksums.items():
            inside = ".." not in Path(name).parts and not Path(name).is_absolute()
            path = self.path / (name if inside else Path(name).name)
            if (with_replay or not name.startswith(REPLAY_PREFIX)) and not (
                path.is_file() and checksum(path) == expected
            ):
                raise DamagedFileError(path)


class CheckpointStore:
    def __init__(self, folder: Path) -> None:
        self.folder, self._metrics = folder, folder.with_name("metrics")
        self._draft = folder / ".draft"

    def saved(self) -> list[SavedCheckpoint]:
        """Oldest first."""
        saved = [each for each in map(_read, self._folders()) if each is not None]
        with suppress(DamagedFileError):  # whoever reads the history says so
            segments = read_index(self._metrics).segments  # after them, so that it has theirs
            tip = len(segments) - 1
            left_at = branch_points(self._metrics, segments, tip) if segments else {}
            for each in (x for x in saved if x.metrics_segment < tip):
                each.abandoned = not _leads_to(each, left_at.get(each.metrics_segment))
        return saved

    def newest(self) -> SavedCheckpoint | None:
        """Of those that say what they are. Their files aren't checked."""
        return next(filter(None, map(_read, reversed(self._folders()))), None)

    def newest_whole(self) -> tuple[SavedCheckpoint | None, list[Path]]:
        """Also returns a damaged file of each newer one."""
        damaged = []
        for folder in reversed(self._folders()):
            try:
                if (saved := _read(folder)) is None:
                    raise DamagedFileError(folder / _INFO)
                saved.verify()
            except DamagedFileError as error:
                damaged.append(error.path)
            else:
                return saved, damaged
        if damaged:  # starting from scratch would lose the training without a word
            raise MarltuiError(
                f"{damaged[0]} is damaged, and there is no whole checkpoint before it. To start "
                f"from scratch, move {self.folder} away."
            )
        return None, []

    def set_aside(self, damaged: Path) -> None:
        """It stays on disk, and no longer counts among those that are kept."""
        folder = self.folder / damaged.relative_to(self.folder).parts[0]
        folder.rename(folder.with_suffix(".damaged"))

    def find(self, reference: str | None) -> SavedCheckpoint:
        """By id, or by an iteration of the present history; by default the newest."""
        saved = self.saved()
        for each in reversed(saved):
            if reference in (None, each.id) or (
                reference == str(each.iteration) and not each.abandoned
            ):
                return each
        if cut_off := [each.id for each in saved if reference == str(each.iteration)]:
            raise UsageError(
                f"The present history has no checkpoint at iteration {reference}. The one that was "
                f"abandoned there goes by its id, {cut_off[-1]}."
            )
        if not saved:
            raise MarltuiError("The run has no checkpoint yet. Take one with `marltui checkpoint`.")
        ids = [each.id for each in saved]
        raise UsageError(f"There is no checkpoint {reference!r}. {suggest(reference, ids)}")

    def add(self, write: Callable[[Path], Checksums | None], **about: Any) -> str:
        """Have `write` fill a folder, which then appears whole or not at all. Returns its id.

        `write` returns the checksums of the files that were on the disk already, and only linked.
        """
        info = CheckpointInfo(created=time.time(), **about)
        taken = (_ID.fullmatch(path.name) for path in self.folder.glob("*"))
        number = max((int(match[1]) for match in taken if match), default=0) + 1
        checkpoint_id = f"{number:04d}-i{info.iteration}"
        self._clear_draft()
        self._draft.mkdir(parents=True)
        try:
            info.checksums = dict(write(self._draft) or {})
            for path in sorted(filter(Path.is_file, self._draft.rglob("*"))):
                if (name := str(path.relative_to(self._draft))) not in info.checksums:
                    path.chmod(mode_in(self._draft))
                    sync(path)
                    info.checksums[name] = checksum(path)
            write_record(self._draft / _INFO, info)
            sync(self._draft)
            self._draft.rename(self.folder / checkpoint_id)
            sync(self.folder)
        finally:
            self._clear_draft()
        return checkpoint_id

    def prune(
        self,
        keep: int | None,
        undos: int | None = None,
        spares: Callable[[str], bool] = lambda checkpoint: False,
    ) -> None:
        """Keep manual ones, the best, and the newest `keep` automatic ones. None keeps all.

        Of those from before a change, keep `undos` in the present history and as many outside it.
        """
        saved = self.saved()
        best = set(best_of(saved).values())
        automatic = [each for each in saved if each.reason not in ("manual", "change")]
        surplus = automatic[:-keep] if keep else []
        for abandoned in (False, True) if undos else ():
            before = [x for x in saved if x.reason == "change" and x.abandoned == abandoned]
            surplus += before[: -(undos or 0)]
        for each in surplus:
            if each.id not in best and not spares(each.id):
                self.delete(each.path)

    def delete(self, folder: Path) -> None:
        self._clear_draft()
        folder.rename(self._draft)  # so that no reader meets half of it
        self._clear_draft()

    def _folders(self) -> list[Path]:
        matches = ((_ID.fullmatch(path.name), path) for path in self.folder.glob("*"))
        found = [path for match, path in matches if match and not match[2]]
        return sorted(found, key=lambda path: number_of(path.name))

    def _clear_draft(self) -> None:
        shutil.rmtree(self._draft, ignore_errors=True)


def best_of(saved: list[SavedCheckpoint]) -> dict[str, str]:
    """The id of the best checkpoint by the newest one's score, or else by each group's return.

    Among equals it is the newest. One that was abandoned never is.
    """
    saved = [each for each in saved if not each.abandoned]
    if saved and (wanted := saved[-1].score):
        rivals = [(x.score, x.id) for x in saved if x.score and x.score.key == wanted.key]
        merits = [(merit(x.value, wanted.mode), wanted.key, at) for x, at in rivals]
    else:
        merits = [(x, name, each.id) for each in saved for name, x in each.returns.items()]
    return {name: at for x, name, at in sorted(merits, key=lambda x: x[0]) if x > -math.inf}


def _leads_to(checkpoint: SavedCheckpoint, later: Segment | None) -> bool:
    if later is None or checkpoint.iteration > later.after_iteration:
        return False
    return later.after_checkpoint is None or number_of(checkpoint.id) <= later.after_checkpoint


def _read(folder: Path) -> SavedCheckpoint | None:
    try:
        info = read_record(folder / _INFO, CheckpointInfo)
    except (DamagedFileError, OSError):
        return None
    return None if info is None else SavedCheckpoint(id=folder.name, path=folder, **dict(info))
