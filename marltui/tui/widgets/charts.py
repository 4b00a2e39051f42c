"""A row of charts for each group: its return, its losses and its gradient norms."""

from collections.abc import Mapping

import numpy as np
from textual.geometry import Region, Size
from textual_hires_canvas import Canvas

from marltui import formatting
from marltui.runs.metrics import ITERATION, Series
from marltui.tui import palette
from marltui.tui.feed import Snapshot
from marltui.tui.widgets.plot import draw_series, write

LEAST_ROW_HEIGHT = 6
LEAST_CHART_WIDTH, ROOMY_CHART_WIDTH = 19, 24


def chart_titles(group: str, series: Mapping[str, Series], width: int) -> dict[str, str]:
    """Metric key to title. Diversity, and gradient norms by module, show where there is room."""

    def under(prefix: str, title: str) -> dict[str, str]:
        keys = [key for key in series if key.startswith(f"{prefix}/{group}/")]
        return {key: f"{key.split('/', 2)[2]} {title}" for key in keys}

    # A term whose coefficient is 0 would be a flat line.
    losses = {k: title for k, title in under("loss", "loss").items() if np.any(series[k]["value"])}
    titles = {f"return/{group}": "return"} | losses
    modules = {k: title for k, title in under("grad_norm", "grad norm").items() if "." not in title}
    snd = f"snd/{group}"
    fits = (len(titles) + 2) * LEAST_CHART_WIDTH <= width
    diversity = (
        {snd: "diversity"} if fits and snd in series and np.any(series[snd]["value"]) else {}
    )
    if not modules or (len(titles) + len(modules) + len(diversity)) * ROOMY_CHART_WIDTH > width:
        modules = {f"grad_norm/{group}": "grad norm"}
    return titles | modules | diversity


class GroupCharts(Canvas):
    """Shows as many groups as fit, the selected one among them."""

    _snapshot: Snapshot | None = None
    _selected: str | None = None
    _drawn: object = None

    def show(self, snapshot: Snapshot, selected: str | None) -> None:
        self._snapshot, self._selected = snapshot, selected
        self._redraw()

    def on_canvas_resize(self) -> None:
        self._redraw()

    def _redraw(self) -> None:
        if (snapshot := self._snapshot) is None or not self.size.area:
            return
        groups = list(snapshot.status.groups)
        inputs = (
            id(snapshot.series),
            len(snapshot.status.changes),
            groups,
            self._selected,
            self.size,
        )
        if inputs == self._drawn:
            return
        self._drawn, self._kept_alive = inputs, snapshot.series  # so that its id isn't reused
        with self.batch_refresh():
            # A row to spare, since the canvas clips lines that run through its last.
            self.reset(Size(self.size.width, self.size.height + 1))
            if ITERATION not in snapshot.series or not groups:
                ended = snapshot.status.state.ended
                note = "No iteration finished." if ended else "Waiting for the first iteration."
                write(self, 1, 1, note, palette.MUTED)
                return
            fitting = min(max(self.size.height // LEAST_ROW_HEIGHT, 1), len(groups))
            chosen = groups.index(self._selected) if self._selected in groups else 0
            first = min(chosen // fitting * fitting, len(groups) - fitting)
            height = self.size.height // fitting
            for row, position in enumerate(range(first, first + fitting)):
                region = Region(1, row * height, self.size.width - 1, height)
                self._draw_group(snapshot, groups[position], position, region)

    def _draw_group(self, snapshot: Snapshot, group: str, position: int, region: Region) -> None:
        colour = palette.group_colour(position)
        last = int(snapshot.series[ITERATION]["iteration"][-1])
        marks = [mark for mark in _marks(snapshot, group) if mark <= last]
        span = f" iterations 1–{last}" + (", ┊ changed " if marks else " ")
        write(self, region.x, region.y, (span + "─").rjust(region.width - 1, "─"), palette.MUTED)
        write(self, region.x, region.y, f"{group} ", f"bold {colour}")

        titles = chart_titles(group, snapshot.series, region.width)
        width = region.width // len(titles)
        for column, (key, title) in enumerate(titles.items()):
            x = region.x + column * width
            plot = Region(x, region.y + 2, width - 1, region.height - 2)
            latest = snapshot.latest(key)
            value = "" if latest is None else formatting.number(latest)
            if len(f"{title} {value}") > plot.width:
                title = title.removesuffix(" loss")[: max(plot.width - len(value) - 1, 0)]
            write(self, x, region.y + 1, title, "")
            write(self, x + len(title) + 1, region.y + 1, value, f"bold {colour}")
            if latest is not None and plot.height > 0:
                draw_series(self, plot, snapshot.series[key], last, marks, colour)
            elif key.startswith("return/"):
                for row, words in enumerate(("no episode has", "ended yet")[: plot.height]):
                    write(self, x, plot.y + row, words[: plot.width], palette.MUTED)


def _marks(snapshot: Snapshot, group: str) -> list[int]:
    changes = snapshot.status.changes
    return [
        each.iteration for each in changes if getattr(each.command, "group", None) in (None, group)
    ]
