"""A report as a figure for a paper. Its text stays text in PDF and SVG, and it has no caveats."""

import math
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator
from matplotlib.typing import RcKeyType

from marltui.reports.comparison import Report
from marltui.reports.results import Result
from marltui.reports.statistics import AGGREGATES, THRESHOLDS, Estimate

# These sizes are in inches.
LEAST_PANEL_WIDTH, PANEL_HEIGHT, LINE_HEIGHT, CHARACTER_WIDTH = 1.6, 1.7, 0.16, 0.064
MOST_PAIRS = 10
"""With more pairs than this, only the best variant's are drawn."""
_BAR_ALPHA = 0.4
_ROUND = (1, 2, 5, 10)
_DASHES = ("-", "--", "-.", ":")
_AGGREGATES = dict(zip(AGGREGATES, ("Median", "IQM", "Mean", "Optimality gap"), strict=True))
_STYLE: dict[RcKeyType, object] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.titlesize": 9,
    "figure.labelsize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "lines.linewidth": 1.2,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a setting may have a dollar sign
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "svg.fonttype": "none",
}


def save(
    report: Report,
    path: Path | BinaryIO,
    plot: str,
    width: float,
    title: str | None = None,
    file_format: str | None = None,
) -> None:
    """Save a figure that is exactly `width` inches wide, in the format that the suffix names."""
    with rc_context(_STYLE):
        drawing = _Drawing(report, width, title)
        getattr(drawing, plot)()
        drawing.figure.savefig(path, dpi=300, format=file_format)


class _Drawing:
    """Each public method is one kind of plot."""

    def __init__(self, report: Report, width: float, title: str | None) -> None:
        self._report, self._width = report, width
        palette = colormaps["tab10" if len(report.variants) <= 10 else "tab20"]
        self._styles: dict[str, dict[str, Any]] = {
            variant.name: {"color": palette(n % palette.N), "linestyle": _DASHES[n % len(_DASHES)]}
            for n, variant in enumerate(report.variants)
            if variant.runs
        }
        self.figure = Figure(figsize=(width, 0.35), layout="constrained")
        if title:
            self.figure.suptitle(text := self._wrapped(title, width * 0.85))
            self._add_height(1.5 * LINE_HEIGHT * len(text.splitlines()))

    def curves(self) -> None:
        self._panels(self._report.curves, self._curves)
        metric = self._report.name_of(self._report.metric)
        self._label("Training frames", f"{metric}\n(IQM, {self._report.confidence:.0%} interval)")

    def profile(self) -> None:
        self._panels(self._report.overall, self._profile)
        self._label("Normalised score τ", "Share of runs above τ")

    def aggregate(self) -> None:
        overall = self._report.overall
        panels = {
            name + f", {title}" * (len(overall) > 1): (result, key)
            for title, result in overall.items()
            for key, name in _AGGREGATES.items()
        }
        self._panels(panels, self._aggregate, LINE_HEIGHT * len(self._styles) + 0.55)
        self._label("Normalised score", bars=True)

    def improvement(self) -> None:
        rows = min(math.comb(len(self._styles), 2), max(MOST_PAIRS, len(self._styles)))
        height = 2 * LINE_HEIGHT * rows + 0.5
        self._panels(self._report.overall, self._improvement, height, self._width)
        self.figure.supxlabel("Probability of improvement")

    def _panels(
        self,
        panels: dict[str, Any],
        draw: Callable[[Axes, Any], None],
        height: float = PANEL_HEIGHT,
        least_width: float = LEAST_PANEL_WIDTH,
    ) -> None:
        rows = math.ceil(len(panels) / max(self._width // least_width, 1))
        across = math.ceil(len(panels) / rows)
        titles = [self._wrapped(title, self._width / across * 0.9) for title in panels]
        self._add_height(rows * (height + LINE_HEIGHT * max(x.count("\n") for x in titles)))
        for place, (title, subject) in enumerate(zip(titles, panels.values(), strict=True), 1):
            draw(axes := self.figure.add_subplot(rows, across, place), subject)
            axes.set_title(title)

    def _label(self, x: str, y: str | None = None, bars: bool = False) -> None:
        """Label the axes, and put the legend below, where it is the same whatever the title."""
        labels = [self._wrapped(self._report.label(x), self._width - 0.6) for x in self._styles]
        widest = max(len(line) for label in labels for line in label.splitlines() or [""])
        across = max(min(int(self._width / (widest * CHARACTER_WIDTH + 0.6)), len(labels)), 1)
        self._add_height(LINE_HEIGHT * sum(x.count("\n") + 1.2 for x in labels) / across)
        keys = [
            Patch(facecolor=style["color"], alpha=_BAR_ALPHA) if bars else Line2D([], [], **style)
            for style in self._styles.values()
        ]
        self.figure.legend(keys, labels, loc="outside lower center", ncols=across, frameon=False)
        for axes in self.figure.axes:
            place = axes.get_subplotspec()
            assert place is not None
            _, columns, number, _ = place.get_geometry()
            axes.set_xlabel(x if number + columns >= len(self.figure.axes) else "")
            axes.set_ylabel(y if y and place.is_first_col() else "")

    def _curves(self, axes: Axes, result: Result) -> None:
        for standing in result.standings:
            self._band(axes, standing.variant, *standing.lines)
        axes.xaxis.set(
            major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(4, steps=_ROUND)
        )
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=_ROUND))

    def _profile(self, axes: Axes, result: Result) -> None:
        for standing in result.standings:
            points = ((x.value, x.low, x.high) for x in standing.profile)
            lines = ([math.nan if y is None else y for y in x] for x in zip(*points, strict=True))
            self._band(axes, standing.variant, THRESHOLDS, *lines)
        axes.set(xlim=(0, 1), ylim=(-0.03, 1.03))

    def _aggregate(self, axes: Axes, subject: tuple[Result, str]) -> None:
        result, key = subject
        for standing in result.standings:
            row = list(self._styles).index(standing.variant)
            self._bar(axes, row, standing.aggregates[key], standing.variant)
        axes.set(yticks=[], ylim=(len(self._styles) - 0.5, -0.5))
        axes.spines["left"].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(3, steps=_ROUND))

    def _improvement(self, axes: Axes, result: Result) -> None:
        pairs, label = result.improvements, self._report.label
        if len(pairs) > MOST_PAIRS:
            pairs = [pair for pair in pairs if pair.variant == result.standings[0].variant]
        for row, pair in enumerate(pairs):
            self._bar(axes, row, pair.probability, pair.variant)
        names = [f"{label(pair.variant)} over {label(pair.over)}" for pair in pairs]
        axes.set_yticks(range(len(pairs)), [self._wrapped(x, self._width / 2) for x in names])
        axes.axvline(0.5, color="grey", linestyle=":")
        axes.set(xlim=(-0.03, 1.03), ylim=(max(len(pairs), 1) - 0.5, -0.5))

    def _band(self, axes: Axes, variant: str, x: Any, *lines: Any) -> None:
        (values, lows, highs), style = lines, self._styles[variant]
        axes.plot(x, values, marker="." if len(x) < 10 else None, **style)
        axes.fill_between(x, lows, highs, color=style["color"], alpha=0.2, linewidth=0)

    def _bar(self, axes: Axes, row: int, estimate: Estimate, variant: str) -> None:
        axes.use_sticky_edges, colour = False, self._styles[variant]["color"]
        if estimate.low is not None and estimate.high is not None:
            axes.barh(
                row, estimate.high - estimate.low, 0.6, estimate.low, color=colour, alpha=_BAR_ALPHA
            )
        axes.vlines(estimate.value, row - 0.3, row + 0.3, color=colour, linewidth=1.5)

    def _add_height(self, inches: float) -> None:
        self.figure.set_figheight(self.figure.get_figheight() + inches)

    def _wrapped(self, text: str, inches: float) -> str:
        return textwrap.fill(text, max(int(inches / CHARACTER_WIDTH), 8))
