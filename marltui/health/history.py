"""As much of a run's metrics as the rules need. It doesn't grow with the run."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import mul

import numpy as np

from marltui.runs.metrics import Series

POINTS_KEPT = 64
# So many values make a level, which one lucky batch doesn't.
LEVEL = 5
# Means over an iteration's episodes. Some iterations hold only the few that ended early.
BY_EPISODE = ("return/", "return_std/", "team_return", "episode_length", "final_info/")


@dataclass
class Track:
    """One key. The extremes are those of its whole history, NaN left out."""

    firsts: list[float]
    """Up to a level's worth."""
    lowest: float = np.inf
    highest: float = -np.inf
    points: deque[tuple[int, float]] = field(default_factory=lambda: deque(maxlen=POINTS_KEPT))
    weights: deque[float] = field(default_factory=lambda: deque(maxlen=POINTS_KEPT))
    """The number of episodes behind each point, or 1."""
    best_level: float = -np.inf
    """Only of a return."""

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
        """Of the last values."""
        weights = [*self.weights][-count:]
        return sum(map(mul, self.last(count), weights)) / sum(weights)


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
            track.weights.append(episodes if key.startswith(BY_EPISODE) else 1)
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
    values, weights = points["value"], np.ones(len(points))
    if episodes is not None and len(episodes) and key.startswith(BY_EPISODE):
        counts = np.interp(points["iteration"], episodes["iteration"], episodes["value"])
        weights = np.fmax(counts, 1)
    track = Track(
        values[:LEVEL].tolist(),
        float(np.fmin.reduce(values, initial=np.inf)),
        float(np.fmax.reduce(values, initial=-np.inf)),
        deque(points[-POINTS_KEPT:].tolist(), maxlen=POINTS_KEPT),
        deque(weights[-POINTS_KEPT:].tolist(), maxlen=POINTS_KEPT),
    )
    if key.startswith("return/") and len(values) >= LEVEL:
        sums, totals = (
            np.convolve(x, np.ones(LEVEL), "valid") for x in (values * weights, weights)
        )
        track.best_level = float(np.fmax.reduce(sums / totals, initial=-np.inf))
    return track
