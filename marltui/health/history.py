"""As much of a run's metrics as the rules need, in a size that doesn't grow with the run."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from marltui.runs.history.metrics import Series
from marltui.runs.history.stretches import is_by_episode, mean_of, means_between, weights_of

POINTS_KEPT = 64
# A level is the mean of this many values, so that one lucky batch doesn't set it.
LEVEL = 5


@dataclass
class Track:
    """One key's values. The extremes are those of its whole history, with NaN left out."""

    firsts: list[float]
    """The first `LEVEL` values."""
    lowest: float = np.inf
    highest: float = -np.inf
    points: deque[tuple[int, float]] = field(default_factory=lambda: deque(maxlen=POINTS_KEPT))
    weights: deque[float] = field(default_factory=lambda: deque(maxlen=POINTS_KEPT))
    """The number of episodes behind each point, or 1."""
    best_level: float = -np.inf
    """The highest level so far. Only a return has one."""

    @property
    def first(self) -> float:
        return self.firsts[0]

    @property
    def level(self) -> float:
        return self.mean(LEVEL)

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

    def mean(self, count: int) -> float:
        """The mean of the last values, weighted by their episodes."""
        return mean_of(self.last(count), [*self.weights][-count:])


class History:
    def __init__(self, series: Mapping[str, Series]) -> None:
        episodes = series.get("episodes")
        self.tracks = {key: _track_of(key, points, episodes) for key, points in series.items()}
        self.iteration = max((track.last_seen for track in self.tracks.values()), default=0)

    def add(self, iteration: int, row: Mapping[str, float]) -> None:
        self.iteration, episodes = iteration, max(1, row.get("episodes", 1))
        for key, value in row.items():
            if (track := self.tracks.get(key)) is None:
                track = self.tracks[key] = Track([])
            track.lowest, track.highest = min(track.lowest, value), max(track.highest, value)
            track.points.append((iteration, value))
            track.weights.append(episodes if is_by_episode(key) else 1)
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


def _track_of(key: str, points: Series, episodes: Series | None) -> Track:
    values, weights = points["value"], weights_of(key, points, episodes)
    track = Track(
        values[:LEVEL].tolist(),
        float(np.fmin.reduce(values, initial=np.inf)),
        float(np.fmax.reduce(values, initial=-np.inf)),
        deque(points[-POINTS_KEPT:].tolist(), maxlen=POINTS_KEPT),
        deque(weights[-POINTS_KEPT:].tolist(), maxlen=POINTS_KEPT),
    )
    if key.startswith("return/") and len(values) >= LEVEL:
        starts = np.arange(len(values) - LEVEL + 1)
        levels = means_between(values, weights, starts, starts + LEVEL)
        track.best_level = float(np.fmax.reduce(levels, initial=-np.inf))
    return track
