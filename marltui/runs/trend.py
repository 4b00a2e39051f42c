"""A whole history in a few numbers, for the sparklines in the list of runs."""

from collections.abc import Iterable

MOST_TREND_POINTS = 24


class Trend:
    """A series as the means of equal stretches, which double in length as it grows."""

    def __init__(self, values: Iterable[float] = ()) -> None:
        self._sums: list[float] = []
        self._count, self._width = 0, 1
        for value in values:
            self.add(value)

    def add(self, value: float) -> None:
        if self._count == MOST_TREND_POINTS * self._width:
            self._sums = [a + b for a, b in zip(self._sums[::2], self._sums[1::2], strict=True)]
            self._width *= 2
        if self._count % self._width == 0:
            self._sums.append(0.0)
        self._sums[-1] += value
        self._count += 1

    @property
    def means(self) -> list[float]:
        sizes = (min(self._count - n * self._width, self._width) for n in range(len(self._sums)))
        return [float(f"{total / size:.4g}") for total, size in zip(self._sums, sizes, strict=True)]
