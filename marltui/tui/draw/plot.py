"""Curves in Braille dots, at the cost of a few passes over their points.

There is no frame, and a row of ticks only where there is room: at 80×24 a chart has five rows.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from marltui import formatting
from marltui.runs.history.stretches import Floats, means_between
from marltui.tui.draw.text import Block, spread

_BRAILLE = 0x2800
_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]], np.uint8)
DOTS_DOWN, DOTS_ACROSS = _DOTS.shape

AUTO = -1.0
"""Smooth only the curves whose typical step is over `NOISY` of the chart's height."""
NOISY, LEAST_NOISY_POINTS = 0.06, 12


class Curve(NamedTuple):
    x: Floats
    y: Floats
    role: str
    tag: str = ""
    """A letter at its end, which tells curves apart where there is no colour."""
    band: tuple[Floats, Floats] | None = None
    """Lows and highs, to shade behind the curves. A band must lie within the lens."""
    weights: Floats | None = None
    """The number of episodes behind each point."""


class Lens(NamedTuple):
    """How curves are looked at."""

    start: float
    stop: float
    log: bool = False
    smoothing: float = 0.0
    """The weight of an exponential average, or `AUTO`."""


class Columns(NamedTuple):
    """A curve by column of dots, with NaN in the columns that it doesn't cross."""

    low: Floats
    high: Floats
    mean: Floats
    broken: NDArray[np.bool_]
    """The columns that hold a value that isn't finite."""
    weight: Floats


def by_column(
    x: Floats, y: Floats, start: float, stop: float, count: int, weights: Floats | None = None
) -> Columns:
    """Each column reaches from its lowest point to its highest, so a one-step spike survives."""
    step = (stop - start) / max(count - 1, 1) or 1.0
    edges = start + (np.arange(count + 1) - 0.5) * step
    bounds = np.searchsorted(x, edges)
    filled = np.flatnonzero(np.diff(bounds))
    starts, inside = bounds[filled], y[: bounds[-1]]
    # The line between two points crosses columns that have none of their own.
    crossing = np.interp(edges, x, y, left=np.nan, right=np.nan)
    low, high = np.fmin(crossing[:-1], crossing[1:]), np.fmax(crossing[:-1], crossing[1:])
    mean, broken = (low + high) / 2, np.zeros(count, bool)
    weights = np.ones(len(y)) if weights is None else weights
    weight = np.interp(edges[1:] - step / 2, x, weights)
    if len(filled):
        low[filled] = np.fmin(low[filled], np.fmin.reduceat(inside, starts))
        high[filled] = np.fmax(high[filled], np.fmax.reduceat(inside, starts))
        mean[filled] = means_between(y, weights, starts, bounds[filled + 1])
        broken[filled] = np.isnan(mean[filled])
    return Columns(low, high, mean, broken, weight)


def smoothed(columns: Columns, weight: float) -> Columns:
    """An exponential average along the columns, corrected for its start. A gap stays a gap."""
    total = count = 0.0
    averages = columns.mean.tolist()
    for position, (mean, own) in enumerate(zip(averages, columns.weight.tolist(), strict=True)):
        if mean == mean:
            total, count = total * weight + own * mean, count * weight + own
            averages[position] = total / count
    line = np.array(averages)
    halfway = np.where(np.isnan(line), np.nan, np.append(np.nan, line[:-1]))
    return Columns(np.fmin(line, halfway), np.fmax(line, halfway), line, *columns[3:])


@np.errstate(all="ignore")
def plot(
    curves: Sequence[Curve],
    lens: Lens,
    width: int,
    height: int,
    marks: Sequence[float] = (),
    cursor: float | None = None,
    ticks: tuple[str, str] | None = None,
) -> Block:
    """A chart with its y axis, and an x axis too if `ticks` labels the ends of that.

    `marks` and the `cursor` are upright lines, at those values of x.
    """
    height -= bool(ticks)
    edges = [curve._replace(y=y) for curve in curves for y in curve.band or ()]
    visible = [_visible(each, lens) for each in (*curves, *edges)]
    scaled, labels = _normalised(visible, lens.log, height)
    curves, edges = scaled[: len(curves)], scaled[len(curves) :]
    margin = max(map(len, labels.values()), default=0)
    if height < 1 or width - margin < 3:
        return []
    grid = _Grid(width - margin - 1, height, curves[0].role if curves else "")
    across = np.linspace(lens.start, lens.stop, grid.width)
    for low, high in zip(edges[::2], edges[1::2], strict=True):
        lows, highs = (np.interp(across, x.x, x.y, np.nan, np.nan) for x in (low, high))
        grid.shade(lows, highs, f"{low.role} dim")
    for mark in marks:
        grid.upright(mark, lens, "┊", "muted")
    for curve in (curve for curve in curves if len(curve.x)):
        columns = by_column(
            curve.x, curve.y, lens.start, lens.stop, grid.width * DOTS_ACROSS, curve.weights
        )
        if weight := _weight_for(curve) if lens.smoothing == AUTO else lens.smoothing:
            if len(curves) == 1:
                grid.draw(columns, "faint")
            # The weight is for a step from point to point, which may span many columns.
            steps = min(len(curve.x) / len(columns.mean), 1)
            columns = smoothed(columns, weight**steps)
        grid.draw(columns, curve.role, curve.tag)
    if cursor is not None:
        grid.upright(cursor, lens, "│", "accent")
    lines = [
        [(labels.get(y, "").rjust(margin) + ("┤" if y in labels else "│"), "muted"), *row]
        for y, row in enumerate(grid.rows())
    ]
    if ticks:
        first, last = " " * margin + f"└ {ticks[0]} ", f" {ticks[1]}"
        lines.append(spread([(first, "muted")], [(last, "muted")], width, "─"))
    return lines


def plot_over_frames(
    curves: Sequence[Curve], width: int, height: int, smoothing: float, marks: Sequence[float] = ()
) -> Block:
    """A chart of whole curves whose x is frames. A mark at the very end is left out."""
    start, stop = min(each.x[0] for each in curves), max(each.x[-1] for each in curves)
    lens, inside = Lens(start, stop, smoothing=smoothing), [x for x in marks if x < stop]
    ticks = formatting.number(start), f"{formatting.number(stop)} frames"
    return plot(curves, lens, width, height, inside, ticks=ticks)


def _visible(curve: Curve, lens: Lens) -> Curve:
    first, last = np.searchsorted(curve.x, lens.start), np.searchsorted(curve.x, lens.stop, "right")
    y = curve.y[first:last]
    weights = None if curve.weights is None else curve.weights[first:last]
    return curve._replace(
        x=curve.x[first:last], y=np.where(np.isfinite(y), y, np.nan), weights=weights
    )


def _weight_for(curve: Curve) -> float:
    """The smoothing for `AUTO`. It spans a tenth of the points, so a short curve doesn't lag."""
    steps = np.abs(np.diff(curve.y[-500:]))
    steps = steps[np.isfinite(steps)]
    if len(steps) < LEAST_NOISY_POINTS or np.quantile(steps, 0.75) < NOISY:
        return 0.0
    return float(np.clip(1 - 10 / len(steps), 0.6, 0.85))


def _normalised(curves: list[Curve], log: bool, height: int) -> tuple[list[Curve], dict[int, str]]:
    """The curves scaled to 0 to 1 between two round values, and the axis's labels by row."""

    def extreme(pick: np.ufunc, arrays: Sequence[Floats]) -> Any:
        return pick.reduce([np.nan, *(pick.reduce(each) for each in arrays if len(each))])

    ys = [curve.y for curve in curves]
    if log:  # mirrored about zero, so that returns of either sign have a place
        smallest = extreme(np.fmin, [np.abs(y[y != 0]) for y in ys])
        floor = np.floor(np.nan_to_num(np.log10(smallest))) - 1
        ys = [np.where(y == 0, 0, np.sign(y) * (np.log10(np.abs(y)) - floor)) for y in ys]
    ticks = round_ticks(extreme(np.fmin, ys), extreme(np.fmax, ys), height, whole=log)
    low, half = ticks[0] / 2, ticks[-1] / 2 - ticks[0] / 2  # the whole span could overflow

    def placed(y: Any) -> Any:
        return (y / 2 - low) / half if half > 0 else y * 0 + 0.5

    def label(y: float) -> str:
        return formatting.number(float(np.sign(y) * np.power(10, abs(y) + floor) if log else y))

    labels: dict[int, str] = {}
    for tick in [] if np.isnan(low) else [ticks[0], *ticks[::-1]]:
        row = round((1 - placed(tick)) * (height - 1)) if half > 0 else height // 2
        if all(abs(row - other) > 2 for other in labels) or tick == ticks[-1]:
            labels[row] = label(tick)
    return [curve._replace(y=placed(y)) for curve, y in zip(curves, ys, strict=True)], labels


def round_ticks(low: float, high: float, height: int, whole: bool = False) -> list[float]:
    """Two round ends, just outside `low` and `high`, and rounder values between them."""
    half = high / 2 - low / 2
    if not max(abs(low) * 1e-12, abs(high) * 1e-12, 1e-300) < half < 1e300:
        return [low, high]
    fine, coarse = (max(_round_step(half / parts), whole) for parts in (4, max(height // 8, 1.5)))
    low, high = np.floor(low / fine + 1e-9) * fine, np.ceil(high / fine - 1e-9) * fine
    inner = range(int(np.floor(low / coarse + 1e-9)) + 1, int(np.ceil(high / coarse - 1e-9)))
    return [low, *(count * coarse for count in inner), high]


def _round_step(least: float) -> float:
    unit = 10.0 ** np.floor(np.log10(least))
    return float(next(unit * x for x in (1, 2, 5, 10, 20) if unit * x >= least))


class _Grid:
    """Cells, each with a character and a role."""

    def __init__(self, width: int, height: int, role: str) -> None:
        self.width, self._height = width, height
        self._codes = np.full((height, width), ord(" "), "<u4")
        # Blank cells have the first curve's role, so that most rows are a single span.
        self._names, self._roles = [role], np.zeros((height, width), np.uint8)

    def draw(self, columns: Columns, role: str, tag: str = "") -> None:
        last = self._height * DOTS_DOWN - 1
        top, bottom = (1 - np.stack([columns.high, columns.low], dtype=np.float32)) * last
        levels = np.arange(last + 1, dtype=np.float32)[:, None]
        lit = (levels >= top) & (levels <= bottom) & ~columns.broken
        # A column that crosses no level takes the nearest, and a broken one keeps its extremes.
        unlit = np.flatnonzero(~lit.any(0) & np.isfinite(top + bottom))
        for level in (top, bottom):
            lit[np.round(level[unlit]).astype(int).clip(0, last), unlit] = True
        dots = np.zeros(self._codes.shape, np.uint8)
        for (down, across), bit in np.ndenumerate(_DOTS):
            dots |= lit.view(np.uint8)[down::DOTS_DOWN, across::DOTS_ACROSS] * bit
        self._put(dots > 0, dots[dots > 0] + np.uint32(_BRAILLE), role)

        whole = np.flatnonzero(~np.isnan(columns.mean))
        rows = (1 - columns.mean[whole]) * last // DOTS_DOWN
        if len(broken := np.flatnonzero(columns.broken)):  # a cross, where the line would be
            level = np.interp(broken, whole, rows) if len(whole) else broken * 0
            cells = level.astype(int).clip(0, self._height - 1), broken // DOTS_ACROSS
            self._put(cells, ord("×"), "bad")
        if tag.isascii() and tag.isalnum() and len(whole):
            row = min(max(int(rows[-1]), 0), self._height - 1)
            self._put((row, whole[-1] // DOTS_ACROSS), ord(tag), f"{role} bold")

    def shade(self, lows: Floats, highs: Floats, role: str) -> None:
        """Shade the cells whose middles lie between their column's low and high."""
        middles = 1 - (np.arange(self._height)[:, None] + 0.5) / self._height
        self._put((lows <= middles) & (middles <= highs), ord("░"), role)

    def upright(self, x: float, lens: Lens, glyph: str, role: str) -> None:
        """Draw an upright line through the cells that no curve is in."""
        if lens.start <= x <= lens.stop:
            share = (x - lens.start) / (lens.stop - lens.start or 1)
            column = round(share * (self.width * DOTS_ACROSS - 1)) // DOTS_ACROSS
            rows = np.flatnonzero(self._codes[:, column] & 0xFF00 != _BRAILLE)
            self._put((rows, column), ord(glyph), role)

    def rows(self) -> Block:
        text, roles = self._codes.tobytes().decode("utf-32-le"), self._roles.ravel()
        begins = np.append(True, roles[1:] != roles[:-1])
        begins[:: self.width] = True
        starts = np.flatnonzero(begins).tolist()
        rows: Block = [[] for _ in range(self._height)]
        stops = [*starts[1:], len(text)]
        for start, stop, role in zip(starts, stops, roles[begins].tolist(), strict=True):
            rows[start // self.width].append((text[start:stop], self._names[role]))
        return rows

    def _put(self, where: Any, codes: Any, role: str) -> None:
        if role not in self._names:
            self._names.append(role)
        self._codes[where], self._roles[where] = codes, self._names.index(role)
