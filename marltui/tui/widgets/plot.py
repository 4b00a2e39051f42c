"""One series, drawn in a region of a canvas.

There is no frame and no row of ticks: at 80×24 a chart has five rows, and those would take three.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from textual.geometry import Region
from textual_hires_canvas import Canvas

from marltui import formatting
from marltui.runs.metrics import Series
from marltui.tui import palette

Floats = NDArray[np.float64]

DOTS_ACROSS, DOTS_DOWN = 2, 4  # in a Braille character


def thin(columns: NDArray[np.int64], values: Floats) -> tuple[NDArray[np.int64], Floats]:
    """Two points for each column of dots, its lowest and its highest, so that a spike survives.

    A column with a non-finite value becomes NaN, and so a gap.
    """
    starts = np.flatnonzero(np.diff(columns, prepend=-1))
    values = np.where(np.isfinite(values), values, np.nan)
    extremes = np.stack([np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)])
    falling = values[starts] > values[np.append(starts[1:], len(values)) - 1]
    return columns[starts].repeat(2), np.where(falling, extremes[::-1], extremes).T.flatten()


def write(canvas: Canvas, x: int, y: int, text: str, style: str) -> None:
    """The canvas's own `write_text` would read brackets in a name as markup."""
    for offset, character in enumerate(text):
        canvas.set_pixel(x + offset, y, character, style)


def draw_series(
    canvas: Canvas, region: Region, series: Series, last: int, marks: Sequence[int], colour: str
) -> None:
    """Iterations 1 to `last` run across, with a dotted line at each of the `marks`."""
    finite = series["value"][np.isfinite(series["value"])]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    labels = {0: formatting.number(high), region.height - 1: formatting.number(low)}
    if high == low:
        labels = {region.height // 2: labels[0]} if len(finite) else {}
    margin = max(map(len, labels.values()), default=0)
    for row in range(region.height):
        axis = labels.get(row, "").rjust(margin) + ("┤" if row in labels else "│")
        write(canvas, region.x, region.y + row, axis, palette.MUTED)

    left, width = region.x + margin + 1, region.width - margin - 1
    if width < 1:
        return
    scale = (width * DOTS_ACROSS - 1) / max(last - 1, 1)
    for mark in marks:
        for row in range(region.y, region.bottom):
            write(
                canvas, left + int(max(mark - 1, 0) * scale / DOTS_ACROSS), row, "┊", palette.MUTED
            )

    columns, values = thin(((series["iteration"] - 1) * scale).astype(np.int64), series["value"])
    # Halved, so that the span between two huge values doesn't overflow.
    heights = (values / 2 - low / 2) / (high / 2 - low / 2) if high > low else values * 0 + 0.49
    xs = left + columns / DOTS_ACROSS
    ys = region.y + np.round((1 - heights) * (region.height * DOTS_DOWN - 1)) / DOTS_DOWN
    points = zip(xs.tolist(), ys.tolist(), strict=True)
    lines = [(*a, *b) for a, b in pairwise(points) if not np.isnan(a[1] + b[1])]
    canvas.draw_hires_lines(lines, style=colour)
