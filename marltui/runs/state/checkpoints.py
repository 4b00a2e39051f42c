"""Which checkpoints a run has, and whether they are whole. Their content is the learner's."""

import errno
import hashlib
import json
import math
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field

from marltui import formatting
from marltui.errors import MarltuiError, UsageError, suggest
from marltui.runs.history.segments import Segment, branch_points, read_index
from marltui.runs.migrations import checkpoints as migrations
from marltui.runs.state.changes import Steering
from marltui.runs.storage.files import (
    DamagedFileError,
    Record,
    mode_in,
    read_record,
    sync,
    write_record,
)

Reason = Literal[
    "manual", "interval", "best", "stop", "finish", "change", "rollback", "fork", "pause"
]
Checksums = Mapping[str, str]
"""From a file's name to its SHA-256."""

_ID = re.compile(r"(\d+)-i\d+(\.damaged)?")
STEERING = "steering.json"
REPLAY_PREFIX = "replay-"
INFO = "checkpoint.json"
LATEST_PRIZED = 5
"""How many tasks and scores, and how many abandoned stretches, keep a best of their own."""


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_sound(path: Path, expected: str) -> bool:
    """A file on a bad sector isn't. Other errors, such as a lack of permission, can be mended."""
    try:
        return path.is_file() and checksum(path) == expected
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return False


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
    """True if a rollback has cut the checkpoint's stretch from the history."""
    task: str = Field(default="", exclude=True)
    """Tells the stages of a curriculum apart."""

    def steering(self) -> Steering:
        return steering_in(self.path)

    def verify(self) -> None:
        """The replay isn't checked, since a learner takes as much of it as is sound."""
        for name, expected in self.checksums.items():
            inside = ".." not in Path(name).parts and not Path(name).is_absolute()
            path = self.path / (name if inside else Path(name).name)
            if not name.startswith(REPLAY_PREFIX) and not (
                path.is_file() and checksum(path) == expected
            ):
                raise DamagedFileError(path)


def steering_in(folder: Path) -> Steering:
    upgrade = partial(migrations.steering, checkpoint=folder)
    if (steering := read_record(folder / STEERING, Steering, upgrade)) is None:
        raise DamagedFileError(folder / STEERING)
    return steering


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
        for each in saved:
            with suppress(DamagedFileError, OSError):
                each.task = _task_in(each.path, each.created)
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
                    raise DamagedFileError(folder / INFO)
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
        """The checkpoint stays on disk, and no longer counts among those that are kept."""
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
            write_record(self._draft / INFO, info)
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
        protects: Callable[[str], bool] = lambda checkpoint: False,
    ) -> None:
        """Keep manual ones, the prized, and the newest `keep` automatic ones. None keeps all.

        Of those from before a change, keep `undos` in the present history and as many outside it.
        """
        saved = self.saved()
        automatic = [each for each in saved if each.reason not in ("manual", "change")]
        surplus = automatic[:-keep] if keep else []
        for abandoned in (False, True) if undos else ():
            before = [x for x in saved if x.reason == "change" and x.abandoned == abandoned]
            surplus += before[: -(undos or 0)]
        prized = self.prized(saved) if surplus else set()
        for each in surplus:
            if each.id not in prized and not protects(each.id):
                self.delete(each.path)

    def prized(self, saved: list[SavedCheckpoint]) -> set[str]:
        """The best, and those that would be again if a rollback, a score or a task were undone."""
        present = [each for each in saved if not each.abandoned]
        prized: set[str] = set()
        # With all of them as one, no number of rollbacks loses the very best.
        for history in (present, saved, *islice(self._abandoned_histories(saved), LATEST_PRIZED)):
            prized.update(_best_in(history).values())
            for contest, rivals in islice(_contests(history).items(), LATEST_PRIZED):
                prized.update(contest.winners(rivals).values())
        return prized

    def _abandoned_histories(self, saved: list[SavedCheckpoint]) -> Iterator[list[SavedCheckpoint]]:
        """Latest first, all that led up to the end of each stretch that was cut off."""
        left = [each for each in saved if each.abandoned]
        while left:
            tip = (last := left[-1]).metrics_segment
            left_at = branch_points(self._metrics, read_index(self._metrics).segments, tip)
            history = [
                each
                for each in saved[: saved.index(last) + 1]
                if each.metrics_segment == tip or _leads_to(each, left_at.get(each.metrics_segment))
            ]
            yield history
            left = [each for each in left if each not in history]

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


class _Contest(NamedTuple):
    """Checkpoints can be compared only on the same task and by the same measure."""

    task: str
    key: str | None
    """The score's, or None for each group's return."""
    mode: Literal["max", "min"]

    def merits(self, checkpoint: SavedCheckpoint) -> dict[str, float]:
        if checkpoint.task != self.task:
            return {}
        if self.key is None:
            return {name: merit(x, "max") for name, x in checkpoint.returns.items()}
        score = checkpoint.score
        return {self.key: merit(score.value, self.mode)} if score and score.key == self.key else {}

    def winners(self, rivals: list[SavedCheckpoint]) -> dict[str, str]:
        merits = [(x, name, each.id) for each in rivals for name, x in self.merits(each).items()]
        return {name: at for x, name, at in sorted(merits, key=lambda x: x[0]) if x > -math.inf}


def best_of(saved: list[SavedCheckpoint]) -> dict[str, str]:
    """The id of the best checkpoint on the latest task, by the latest score that was measured.

    Without one, each group has a best by its return. Among equals it is the newest. One that was
    abandoned never is.
    """
    return _best_in([each for each in saved if not each.abandoned])


def _best_in(history: list[SavedCheckpoint]) -> dict[str, str]:
    latest = next(iter(_contests(history)), None)
    return latest.winners(history) if latest else {}


def _contests(history: list[SavedCheckpoint]) -> dict[_Contest, list[SavedCheckpoint]]:
    """Latest first, each with those that were saved while it was the one that counted."""
    scored = (x for x in history if x.score and merit(x.score.value, "max") > -math.inf)
    measured = {(x.task, x.score.key) for x in scored if x.score}
    contests: dict[_Contest, list[SavedCheckpoint]] = {}
    for each in reversed(history):
        contest = _Contest(each.task, None, "max")
        if each.score and (each.task, each.score.key) in measured:
            contest = _Contest(each.task, each.score.key, each.score.mode)
        if contest.key or each.returns:
            contests.setdefault(contest, []).append(each)
    return {contest: rivals[::-1] for contest, rivals in contests.items()}


def task_of(config: Mapping[str, Any]) -> str:
    """Equal for configs whose tasks have the same settings."""
    return json.dumps({**config.get("task", {}), "label": None}, sort_keys=True)


@lru_cache(maxsize=2**14)
def _task_in(folder: Path, _created: float) -> str:
    """A checkpoint never changes, and viewers list them again and again."""
    steering = read_record(folder / STEERING, Steering)
    return task_of(steering.config if steering else {})


def _leads_to(checkpoint: SavedCheckpoint, later: Segment | None) -> bool:
    if later is None or checkpoint.iteration > later.after_iteration:
        return False
    return later.after_checkpoint is None or number_of(checkpoint.id) <= later.after_checkpoint


def _read(folder: Path) -> SavedCheckpoint | None:
    try:
        info = read_record(folder / INFO, CheckpointInfo)
    except (DamagedFileError, OSError):
        return None
    return None if info is None else SavedCheckpoint(id=folder.name, path=folder, **dict(info))
