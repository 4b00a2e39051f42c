"""A metric over a stretch of iterations. Every score, ranking and chart takes its mean here."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marltui.runs.history.metrics import Series

Floats = NDArray[np.float64]

EPISODES = "episodes"
# Means over an iteration's episodes, of which one iteration may have many more than the next.
_BY_EPISODE = (
    *("return/", "return_std/", "team_return", "episode_length"),
    *("final_info/", "sum_info/"),
)


def is_by_episode(key: str) -> bool:
    return key.startswith(_BY_EPISODE)


def weights_of(key: str, points: Series, episodes: Series | None) -> Floats:
    """The number of episodes behind each point, or 1 for a metric of another kind."""
    if episodes is None or not len(episodes) or not is_by_episode(key):
        return np.ones(len(points))
    counts = np.interp(points["iteration"], episodes["iteration"], episodes["value"])
    return np.asarray(np.fmax(counts, 1))


def means_between(
    values: ArrayLike, weights: ArrayLike, starts: ArrayLike, stops: ArrayLike
) -> Floats:
    """Over each stretch of points. It is NaN for an empty one, or one that has a NaN."""
    weights = np.append(np.asarray(weights, float), 0)  # so that a stretch may stop at the end
    edges = np.stack(np.broadcast_arrays(starts, stops), -1).ravel()
    with np.errstate(all="ignore"):
        sums, totals = (
            np.add.reduceat(x, edges)[::2] for x in (np.append(values, 0) * weights, weights)
        )
        return np.where(edges[::2] < edges[1::2], sums / totals, np.nan)


def mean_of(values: ArrayLike, weights: ArrayLike) -> float:
    with np.errstate(all="ignore"):
        return float(np.multiply(values, weights).sum() / np.sum(weights, dtype=float))
