"""A whole history in a few numbers, for the sparklines in the list of runs."""

import numpy as np
from numpy.typing import ArrayLike

from marltui.runs.history.stretches import mean_of, means_between

MOST_TREND_POINTS = 24


class Trend:
    """A series as the means of equal stretches, which double in length as it grows."""

    def __init__(self, values: ArrayLike = (), weights: ArrayLike | None = None) -> None:
        self._count, self._width = np.size(values), 1
        while self._count > MOST_TREND_POINTS * self._width:
            self._width *= 2
        self._take(values, np.ones(self._count) if weights is None else weights, self._width)

    def add(self, value: float, weight: float = 1) -> None:
        if self._count == MOST_TREND_POINTS * self._width:
            self._take(self._means, self._weights, 2)
            self._width *= 2
        if self._count % self._width:
            earlier = self._weights.pop()
            value, weight = mean_of([self._means.pop(), value], [earlier, weight]), earlier + weight
        self._means.append(value)
        self._weights.append(weight)
        self._count += 1

    @property
    def means(self) -> list[float]:
        return [float(f"{mean:.4g}") for mean in self._means]

    def _take(self, values: ArrayLike, weights: ArrayLike, width: int) -> None:
        starts = np.arange(0, np.size(values), width)
        stops = np.minimum(starts + width, np.size(values))
        self._means: list[float] = means_between(values, weights, starts, stops).tolist()
        self._weights: list[float] = np.add.reduceat(np.asarray(weights, float), starts).tolist()
