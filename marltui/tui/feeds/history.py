"""A run's metrics, of which only those on the screen are in memory."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from marltui.runs.history.metrics import ITERATION, POINT, MetricReader, Series
from marltui.runs.history.stretches import EPISODES, Floats, is_by_episode, weights_of

BYTES_KEPT = 32_000_000


class History:
    """The metrics at one moment. Asking for a key that isn't loaded makes the next one load it."""

    def __init__(
        self,
        keys: Sequence[str] = (),
        series: Mapping[str, Series] | None = None,
        loaded: frozenset[str] = frozenset(),
    ) -> None:
        self.keys = dict.fromkeys(keys)
        self.asked: set[str] = set()
        self._series, self._loaded = series or {}, loaded
        self.iterations = self._series.get(ITERATION, np.empty(0, POINT))["iteration"]
        self._axes: dict[str, Floats] = {}

    @property
    def lacks_data(self) -> bool:
        return not self.asked <= self._loaded

    def give_up(self) -> None:
        """Count the asked keys as loaded, so that a read that failed isn't retried at once."""
        self._loaded |= self.asked

    def get(self, key: str) -> Series | None:
        if key in self.keys:
            self.asked.add(key)
        return self._series.get(key)

    def latest(self, key: str) -> float | None:
        return None if (points := self.get(key)) is None else float(points["value"][-1])

    def under(self, prefix: str) -> list[str]:
        """The rest of each key that begins so."""
        return [key.removeprefix(prefix) for key in self.keys if key.startswith(prefix)]

    def axis(self, key: str) -> Floats:
        """Each row's iteration, frames or time. Iterations stand in for one that isn't there."""
        if key not in self._axes:
            values = self.iterations.astype(float)
            if key != ITERATION and (points := self.get(key)) is not None:
                values = np.interp(values, points["iteration"], points["value"])
                values = np.maximum.accumulate(np.nan_to_num(values, posinf=0, neginf=0))
            self._axes[key] = values
        return self._axes[key]

    def along(self, key: str, iterations: Sequence[int] | NDArray[np.uint32]) -> Floats:
        """The positions of the iterations on an axis."""
        return np.interp(iterations, self.axis(ITERATION), self.axis(key))

    def points(self, key: str, axis: str) -> tuple[Floats, Floats] | None:
        if (points := self.get(key)) is None:
            return None
        everywhere = len(points) == len(self.iterations)
        x = self.axis(axis) if everywhere else self.along(axis, points["iteration"])
        return x, points["value"]

    def weights(self, key: str) -> Floats | None:
        if (points := self.get(key)) is None or not is_by_episode(key):
            return None
        return weights_of(key, points, self.get(EPISODES))


class HistoryFeed:
    def __init__(self, folder: Path) -> None:
        self._wanted: frozenset[str] = frozenset()
        self._reader = MetricReader(folder, lambda key: key in self._wanted)
        self._history = History()

    def poll(self) -> History:
        """The present history, which stays the same object while there is nothing new."""
        earlier = self._history
        try:
            if (news := self._reader.has_news()) or earlier.lacks_data:
                # What has left the screen is kept while it is up to date and small, for going back.
                size = len(self._wanted) * len(earlier.iterations) * POINT.itemsize
                kept = frozenset() if news or size > BYTES_KEPT else self._wanted
                self._wanted = kept | frozenset(earlier.asked)
                series = self._reader.read()
                self._history = History(self._reader.keys(), series, self._wanted)
        except Exception:
            earlier.give_up()
            raise
        return self._history
