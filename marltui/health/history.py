"""As much of a run's metrics as the rules need. It doesn't grow with the run."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marltui.runs.metrics import Series

POINTS_KEPT = 64
# So many values make a level, which one lucky batch doesn't.
LEVEL = 5


@dataclass
class Track:
    """One key. The extremes are those of its whole history, NaN left out."""

    firsts: list[float]
    """Up to a level's worth."""
    lowest: float = np.inf
    highest: float = -np.inf
    points: deque[tuple[int, float]] = field(default_factory=lambda: deque(maxlen=POINTS_KEPT))
    best_level: float = -np.inf
    """Only of a return."""

    @property
    def first(self) -> float:
        return self.firsts[0]

    @property
    def level(self) -> float:
        return sum(values := self.last(LEVEL)) / len(values)

    @property
    def latest(self) -> float:
        return self.points[-1][1]

    @property
    def last_seen(self) -> int:
        return self.points[-1][0]

    @property
    def largest(self) -> float:
        return max(abs(self.lowest), abs(self.highest))

    def last(self, count: int) -> list[float]:
        return [value for _, value in self.points][-count:]


class History:
    def __init__(self, series: Mapping[str, Series]) -> None:
        self.tracks = {
            key: Track(
                points["value"][:LEVEL].tolist(),
                float(np.fmin.reduce(points["value"], initial=np.inf)),
                float(np.fmax.reduce(points["value"], initial=-np.inf)),
                deque(points[-POINTS_KEPT:].tolist(), maxlen=POINTS_KEPT),
                _best_level(points["value"]) if key.startswith("return/") else -np.inf,
            )
            for key, points in series.items()
        }
        self.iteration = max((track.last_seen for track in self.tracks.values()), default=0)

    def add(self, iteration: int, row: Mapping[str, float]) -> None:
        self.iteration = iteration
        for key, value in row.items():
            if (track := self.tracks.get(key)) is None:
                track = self.tracks[key] = Track([])
            track.lowest, track.highest = min(track.lowest, value), max(track.highest, value)
            track.points.append((iteration, value))
            if len(track.firsts) < LEVEL:
                track.firsts.append(value)
            if len(track.points) >= LEVEL and key.startswith("return/"):
                track.best_level = max(track.best_level, track.level)

    def throughout(self, key: str, n_iterations: int) -> list[float]:
        """The key's value in each of the last iterations, or nothing if one of them lacks it."""
        points = self.tracks[key].points if key in self.tracks else ()
        if len(points) < n_iterations or points[-n_iterations][0] <= self.iteration - n_iterations:
            return []
        return [points[-back][1] for back in range(n_iterations, 0, -1)]


def _best_level(values: NDArray[Any]) -> float:
    levels = np.convolve(values, np.ones(LEVEL) / LEVEL)[LEVEL - 1 : len(values)]
    return float(np.fmax.reduce(levels, initial=-np.inf))
