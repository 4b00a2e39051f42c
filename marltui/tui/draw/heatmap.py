"""A group's layers by time. Denser is livelier, and a cross is a layer that passes nothing on."""

from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marltui.runs.history.metrics import Series
from marltui.runs.history.stretches import Floats
from marltui.tui.draw.text import Line, Span, joined

STUCK_SHARE = 0.7
"""A layer counts as stuck once this share of its units is saturated or dead."""

Cells = Callable[[str], Floats]
"""A layer's statistic by name, for each cell of its row. NaN where it wasn't measured."""

_BLANK, _CROSS = (" ", ""), ("×", "bad")


class Scale(NamedTuple):
    title: str
    steps: tuple[float, ...]
    looks: tuple[Span, ...]
    """A look for the values below each step, and one for those above the last."""
    words: tuple[str, ...]
    read: Callable[[Cells], Floats]

    def row(self, cells: Cells) -> Line:
        values = self.read(cells)
        levels = np.where(np.isnan(values), -1, np.searchsorted(self.steps, values, "right"))
        runs = ((level, len(list(run))) for level, run in groupby(levels.tolist()))
        looks = (*self.looks, _BLANK)
        return [(looks[level][0] * count, looks[level][1]) for level, count in runs]

    @property
    def legend(self) -> Line:
        pairs = zip(self.looks, self.words, strict=True)
        return joined([look, (f" {words}", "muted")] for look, words in pairs)


def _stuck(cells: Cells) -> Floats:
    share: Floats = np.fmax(cells("saturated"), cells("dead"))
    return share


def _vitality(cells: Cells) -> Floats:
    """Adam moves weights on the faintest gradient, so the update ratio alone would mislead."""
    lifeless = (_stuck(cells) >= STUCK_SHARE) | (cells("grad_norm") == 0)
    return np.where(lifeless, -1, cells("update_ratio"))


SCALES = (
    Scale(
        "update ratio",
        (0, 1e-4, 1e-3, 1e-2, 1e-1),
        (_CROSS, ("·", "bad"), ("░", "warn"), ("▒", "good"), ("▓", "good"), ("█", "warn")),
        ("stuck or cut off", "hardly moves", "1e-4", "1e-3", "0.01", "over 0.1"),
        _vitality,
    ),
    Scale(
        "gradient norm",
        (1e-30, 1e-5, 1e-3, 1e-1, 10),
        (_CROSS, ("·", "bad"), ("░", "warn"), ("▒", "good"), ("▓", "good"), ("█", "warn")),
        ("none", "under 1e-5", "1e-5", "1e-3", "0.1", "over 10"),
        lambda cells: cells("grad_norm"),
    ),
    Scale(
        "saturated or dead units",
        (0.1, 0.4, STUCK_SHARE),
        (("▓", "good"), ("▒", "good"), ("░", "warn"), _CROSS),
        ("under 10%", "10%", "40%", "70% and more"),
        _stuck,
    ),
)


def by_cell(points: Series | None, iterations: NDArray[np.uint32], count: int) -> Floats:
    """The mean over each cell's iterations. In a short history, an iteration has several cells."""
    if points is None or not count:
        return np.full(count, np.nan)
    first, span = int(iterations[0]), int(iterations[-1]) - int(iterations[0]) + 1
    begins = first + np.arange(count + 1) * span // count
    starts = np.searchsorted(points["iteration"], begins[:-1].astype(np.uint32))
    ends = np.maximum(begins[1:], begins[:-1] + 1).astype(np.uint32)
    sizes = np.searchsorted(points["iteration"], ends) - starts
    with np.errstate(all="ignore"):
        sums = np.add.reduceat(np.append(points["value"], 0), starts)
        means: Floats = np.where(sizes > 0, sums / sizes, np.nan)
    return means
