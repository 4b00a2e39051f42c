"""A run's history, as one append-only binary column per key.

Each learner writes a segment of its own, which names the point in an earlier segment that it goes
on from. The history is the chain that ends in the newest segment, so going back to a checkpoint
cuts what came after it without deleting anything.
"""

import os
import struct
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from marltui.runs.history.segments import ITERATION as ITERATION
from marltui.runs.history.segments import Segment, branch_points, read_index
from marltui.runs.storage.files import (
    read_from,
    sync,
    write_record,
)

POINT = np.dtype([("iteration", "<u4"), ("value", "<f8")])
Series = NDArray[np.void]
"""`POINT`s in order of iteration. A value that wasn't measured has no point."""


def _column(folder: Path, segment: int, position: int) -> Path:
    return folder / str(segment) / f"{position}.bin"


def _append(column: Path, data: bytes) -> None:
    """With half the system calls of `open`, since a quick run makes thousands a second."""
    descriptor = os.open(column, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    finally:
        os.close(descriptor)


def _count_up_to(points: Series, iteration: int) -> int:
    # `np.searchsorted` would first copy the whole column of iterations.
    return bisect_right(points["iteration"], iteration, key=int)


def _join(parts: Sequence[Series]) -> Series:
    """As bytes, which is several times faster than field by field. The result is read-only."""
    filled = [part for part in parts if len(part)]
    return filled[0] if len(filled) == 1 else np.frombuffer(b"".join(x.data for x in filled), POINT)


def rows_of(columns: Mapping[str, Series], first: int = 1) -> Iterator[dict[str, float]]:
    """A history as one mapping an iteration."""
    columns = {key: points[_count_up_to(points, first - 1) :] for key, points in columns.items()}
    next_point = dict.fromkeys(columns, 0)
    for iteration, _ in columns.get(ITERATION, np.empty(0, POINT)).tolist():
        row = {}
        for key, points in columns.items():
            if next_point[key] < len(points):
                at, value = points.item(next_point[key])
                if at == iteration:
                    row[key] = value
                    next_point[key] += 1
        yield row


class MetricWriter:
    def __init__(
        self,
        folder: Path,
        parent: int | None = None,
        after_iteration: int = 0,
        after_checkpoint: int | None = None,
    ) -> None:
        self._folder = folder
        self._index = read_index(folder)
        self._columns: list[Path] = []
        self.segment = len(self._index.segments)
        self._index.segments.append(
            Segment(
                parent=parent, after_iteration=after_iteration, after_checkpoint=after_checkpoint
            )
        )
        (folder / str(self.segment)).mkdir(parents=True, exist_ok=True)
        write_record(folder / "index.json", self._index)

    def append(self, iteration: int, values: Mapping[str, float]) -> None:
        keys = self._index.segments[-1].keys
        known = set(keys)
        if new_keys := [key for key in values if key not in known]:
            keys += new_keys
            write_record(self._folder / "index.json", self._index)
        self._columns += (
            _column(self._folder, self.segment, n) for n in range(len(self._columns), len(keys))
        )
        row = {**values, ITERATION: iteration}
        for column, key in reversed(list(zip(self._columns, keys, strict=True))):
            if key in row:
                _append(column, struct.pack("<Id", iteration, row[key]))

    def adopt(self, history: Mapping[str, Series]) -> None:
        """Begin with another run's history."""
        keys = self._index.segments[-1].keys
        keys += [key for key in history if key not in keys]
        for key, points in history.items():
            _column(self._folder, self.segment, keys.index(key)).write_bytes(points.tobytes())
        write_record(self._folder / "index.json", self._index)
        self.sync()

    def sync(self) -> None:
        """A checkpoint must not outlive the history that leads up to it."""
        for column in (self._folder / str(self.segment)).iterdir():
            sync(column)


class MetricReader:
    """Reads the keys that `wanted` accepts. Reading again costs only what has been added."""

    def __init__(
        self, folder: Path, wanted: Callable[[str], bool] = lambda key: True, tip: int | None = None
    ) -> None:
        """The history that ends in the segment `tip`; by default the newest."""
        self._tip = tip
        self._folder = folder
        self._wanted = wanted
        self._loaded: dict[Path, Series] = {}
        self._extent: list[tuple[int, int]] = []

    @classmethod
    def matching(cls, folder: Path, globs: Sequence[str]) -> "MetricReader":
        return cls(folder, lambda key: any(fnmatchcase(key, glob) for glob in globs or "*"))

    def abandoned_rows(self) -> Iterator[dict[str, float]]:
        """The rows that going back has cut from the history, each with its `segment`."""
        ends = {number: end for number, _, end in self._chain()}
        for number, segment in enumerate(read_index(self._folder).segments):
            first = max(segment.after_iteration, ends.get(number, 0)) + 1
            for row in MetricReader(self._folder, self._wanted, number).rows(first):
                yield {"segment": number} | row

    def has_news(self) -> bool:
        """Whether the history has changed since this was last asked. Reads no column of values."""
        seen, self._extent = self._extent, [(number, end) for number, _, end in self._chain()]
        return seen != self._extent

    def keys(self) -> list[str]:
        """Every key in the history, wanted or not."""
        return list(dict.fromkeys(key for _, keys, _ in self._chain() for key in keys))

    def latest(self, key: str) -> float | None:
        """The key's last value, whether or not it is among the wanted keys."""
        for number, keys, end in reversed(self._chain()):
            if key in keys:
                points = self._load(_column(self._folder, number, keys.index(key)))
                if count := _count_up_to(points, end):
                    return float(points["value"][count - 1])
        return None

    def read(self, first: int = 1, last: int | None = None) -> dict[str, Series]:
        """Each key's points from iteration `first` to `last`, and `iteration` itself."""
        pieces: dict[str, list[Series]] = {}
        kept: dict[Path, Series] = {}
        for number, keys, end in self._chain():
            stop = end if last is None else min(end, last)
            for position, key in enumerate(keys):
                if key == ITERATION or self._wanted(key):
                    column = _column(self._folder, number, position)
                    kept[column] = points = self._load(column)
                    inside = slice(_count_up_to(points, first - 1), _count_up_to(points, stop))
                    pieces.setdefault(key, []).append(points[inside])
        self._loaded = kept  # `wanted` may have changed its mind
        joined = {key: _join(parts) for key, parts in pieces.items()}
        return {key: points for key, points in joined.items() if len(points)}

    def rows(self, first: int = 1) -> Iterator[dict[str, float]]:
        """The same, as one mapping an iteration."""
        return rows_of(self.read(first))

    def _chain(self) -> list[tuple[int, list[str], int]]:
        """The history's segments, oldest first, each with its keys and its last iteration."""
        newest = len(read_index(self._folder).segments) - 1 if self._tip is None else self._tip
        if newest < 0:
            return []
        whole_rows = self._load(_column(self._folder, newest, 0))
        end = int(whole_rows["iteration"][-1]) if len(whole_rows) else 0
        segments = read_index(self._folder).segments  # again, for keys that those rows brought
        if newest >= len(segments):  # the run is being removed
            return []
        ends = {
            n: x.after_iteration for n, x in branch_points(self._folder, segments, newest).items()
        }
        return [(n, segments[n].keys, last) for n, last in reversed(({newest: end} | ends).items())]

    def _load(self, column: Path) -> Series:
        known = self._loaded.get(column, np.empty(0, POINT))
        data = read_from(column, known.nbytes)
        if count := len(data) // POINT.itemsize:
            known = self._loaded[column] = _join([known, np.frombuffer(data, POINT, count)])
        return known
