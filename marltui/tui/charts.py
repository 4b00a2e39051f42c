"""How a screen's charts are looked at. Scale, smoothing, window and cursor hold for them all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marltui import formatting
from marltui.runs.history.metrics import ITERATION
from marltui.tui.draw.marks import sparkline, value
from marltui.tui.draw.plot import AUTO, Curve, Lens, plot
from marltui.tui.draw.text import Block, Line, fit, joined, sized, spread, width_of, wrap
from marltui.tui.feeds.history import History

AXES = {ITERATION: "iterations", "frames": "frames", "time": "time"}
SMOOTHINGS = (AUTO, 0.6, 0.9, 0.97, 0.0)
LEAST_ROWS_SHOWN = 4
CURSOR_STEPS = 60
HEIGHT_FOR_TICKS = 10
LEAST_BARS = 3


class Trace(NamedTuple):
    history: History
    key: str
    role: str
    tag: str = ""
    """The trace's name among others on a chart. Its first letter ends the curve."""


class Charts:
    def __init__(self) -> None:
        self.maximised = self._log = False
        self._axis, self._smoothing = ITERATION, AUTO
        # The window and the cursor count rows of the longest history.
        self._longest = History()
        self._shown: int | None = None
        self._start = 0
        self._cursor: int | None = None
        self._lens = Lens(0, 0)
        self._drawn: dict[object, Block] = {}
        self._drawn_before: dict[object, Block] = {}

    def do_log(self) -> None:
        self._log = not self._log

    def do_smooth(self) -> None:
        self._smoothing = SMOOTHINGS[(SMOOTHINGS.index(self._smoothing) + 1) % len(SMOOTHINGS)]

    def do_axis(self) -> None:
        self._axis = list(AXES)[(list(AXES).index(self._axis) + 1) % len(AXES)]

    def do_maximise(self) -> None:
        self.maximised = not self.maximised

    def do_zoom(self, step: int) -> None:
        count = len(self._window())
        count = max(-(-count // 2), LEAST_ROWS_SHOWN) if step > 0 else count * 2
        self._shown = count if count < len(self._longest.iterations) else None
        if self._cursor is not None:
            self._start = self._cursor - count // 2

    def do_cursor(self, steps: int) -> None:
        if not (window := self._window()):
            return
        if self._cursor is None:
            self._start, self._cursor = window.start, window[-1] if steps < 0 else window.start
        else:
            moved = self._cursor + steps * max(len(window) // CURSOR_STEPS, 1)
            self._cursor = max(min(moved, len(self._longest.iterations) - 1), 0)

    def step_back(self) -> bool:
        """Drop the cursor, or else leave the maximised chart. False if there was neither."""
        if self._cursor is not None:
            self._cursor = None
        elif self.maximised:
            self.maximised = False
        else:
            return False
        return True

    def aim(self, histories: Sequence[History], live: bool) -> None:
        """Begin a frame."""
        self._drawn_before, self._drawn = self._drawn, {}
        histories = [history for history in histories if len(history.iterations)]
        self._longest = max(histories, key=lambda h: h.axis(self._axis)[-1], default=History())
        if not (window := self._window()):
            self._cursor = None
            return
        xs = self._longest.axis(self._axis)
        start, stop = float(xs[window.start]), float(xs[window[-1]])
        if self._shown is None:
            start = min(float(history.axis(self._axis)[0]) for history in histories)
            stop = _with_headroom(stop) if live else stop
        self._lens = Lens(start, stop, self._log, self._smoothing)

    @property
    def caption(self) -> str:
        if not (window := self._window()):
            return ""
        xs = self._longest.axis(self._axis)
        span = f"{AXES[self._axis]} {self._tick(xs[window.start])}–{self._tick(xs[window[-1]])}"
        notes = {
            f"cursor at {self._tick(self._cursor_x or 0)}": self._cursor is not None,
            "log": self._log,
            f"smoothed {self._smoothing}": self._smoothing > 0,
            "raw": self._smoothing == 0,
            span: True,
        }
        return ", ".join(note for note, holds in notes.items() if holds)

    def reading(self, trace: Trace) -> float | None:
        """The value under the cursor, or the latest."""
        if self._cursor_x is None or not (points := trace.history.points(trace.key, self._axis)):
            return trace.history.latest(trace.key)
        before = int(np.searchsorted(points[0], self._cursor_x, "right"))
        return float(points[1][before - 1]) if before else None

    def draw(
        self,
        title: str,
        traces: Sequence[Trace],
        marks: Sequence[tuple[History, int]],
        size: tuple[int, int],
        selected: bool = False,
    ) -> Block:
        """A chart under its title and readings. `marks` are the iterations of live changes."""
        width, height = size
        cursor = self._cursor_x if selected else None
        inputs = (tuple(traces), tuple(marks), size, self._lens, self._axis, cursor)
        body = self._drawn_before.get(inputs) or self._body(traces, marks, size, cursor)
        self._drawn[inputs] = body
        return sized([self._heading(title, traces, width, selected), *body], height)

    def listed(
        self, titles: Sequence[str], traces: Sequence[Trace], size: tuple[int, int], key: str | None
    ) -> Block:
        """A line or two each, for traces with no room for charts. That of `key` is selected."""
        (width, height), lines = size, []
        headings = [
            self._heading(title, [trace], width, trace.key == key)
            for title, trace in zip(titles, traces, strict=True)
        ]
        has_two_each = height >= 2 * len(traces)
        room = width - 1 - (0 if has_two_each else max(map(width_of, headings)))
        for heading, trace in zip(headings, traces, strict=True):
            points = trace.history.get(trace.key)
            values = () if points is None else points["value"][:: len(points) // 200 + 1].tolist()
            bars = sparkline(tuple(values), room) if room >= LEAST_BARS else ""
            beneath = [heading, [(bars, trace.role)]]
            lines += beneath if has_two_each else [spread(heading, beneath[1], width)]
        place = next((n for n, trace in enumerate(traces) if trace.key == key), 0)
        return sized(lines[max(place - height + 1, 0) :], height)

    def _heading(self, title: str, traces: Sequence[Trace], width: int, selected: bool) -> Line:
        readings = joined(
            [(t.tag and f"{t.tag} ", t.role), *value(self.reading(t), f"{t.role} bold")]
            for t in traces
        )
        room = max(width - width_of(readings) - 1, width // 2 if len(traces) > 1 else 4)
        if len(title) > room:
            title = title.removesuffix(" loss").removesuffix(" norm")
        name = fit([(title, "underline bold" if selected else "")], min(len(title), room))
        return [*name, (" ", ""), *readings]

    def _body(
        self,
        traces: Sequence[Trace],
        marks: Sequence[tuple[History, int]],
        size: tuple[int, int],
        cursor: float | None,
    ) -> Block:
        width, height = size
        if not any(trace.key in trace.history.keys for trace in traces):
            is_return = any(trace.key.startswith("return/") for trace in traces)
            return wrap("no episode has ended yet" if is_return else "not measured", width, "muted")
        found = ((trace, trace.history.points(trace.key, self._axis)) for trace in traces)
        curves = [
            Curve(*points, trace.role, trace.tag[:1], weights=trace.history.weights(trace.key))
            for trace, points in found
            if points
        ]
        if not curves:
            return []
        places = [float(h.along(self._axis, [at])[0]) for h, at in marks if len(h.iterations)]
        ends = self._tick(self._lens.start), self._tick(self._lens.stop)
        ticks = ends if height >= HEIGHT_FOR_TICKS else None
        return plot(curves, self._lens, width, height - 1, places, cursor, ticks)

    def _window(self) -> range:
        total = len(self._longest.iterations)
        count = min(self._shown or total, total)
        if self._cursor is None:
            return range(total - count, total)
        self._cursor = min(self._cursor, max(total - 1, 0))
        self._start = min(
            max(self._start, self._cursor - count + 1, 0), self._cursor, total - count
        )
        return range(self._start, self._start + count)

    @property
    def _cursor_x(self) -> float | None:
        return None if self._cursor is None else float(self._longest.axis(self._axis)[self._cursor])

    def _tick(self, x: float) -> str:
        if self._axis == ITERATION:
            return f"{x:.0f}"
        return formatting.duration(x) if self._axis == "time" else formatting.number(x)


def _with_headroom(x: float) -> float:
    """Round x up, so that a new point mostly adds to a chart rather than shifts it."""
    unit = 10.0 ** np.floor(np.log10(max(x, 10)))
    step = unit / (2 if x < 5 * unit else 1)
    return float(np.ceil(x / step) * step)
