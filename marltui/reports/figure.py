"""A report as a figure: for each result a row of curves, scores and chances of improvement."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter
from matplotlib.typing import ColorType, RcKeyType

from marltui.reports.comparison import Report
from marltui.reports.results import Result
from marltui.reports.statistics import Estimate

WIDTH, ROW_HEIGHT, LINE_HEIGHT = 11.0, 2.9, 0.19
"""In inches."""
LINE_LENGTH = 150
MOST_PAIRS = 10
"""Past that, only the best variant's are drawn."""

_STYLE: dict[RcKeyType, object] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a setting may have a dollar sign
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
}


def save(report: Report, path: Path) -> None:
    """In the format that the suffix names."""
    palette = colormaps["tab10" if len(report.variants) <= 10 else "tab20"]
    colours = {each.name: palette(n % palette.N) for n, each in enumerate(report.variants)}
    labels = [textwrap.fill(f"{x.name}: {x.label}", LINE_LENGTH) for x in report.variants]
    notes = [line for note in report.notes for line in textwrap.wrap(note, LINE_LENGTH)]
    across = max(min(LINE_LENGTH // (max(map(len, labels)) + 12), len(labels)), 1)
    rows = max(ROW_HEIGHT, LINE_HEIGHT * len(labels) + 1) * len(report.results)
    with rc_context(_STYLE):
        height = rows + LINE_HEIGHT * (len(labels) / across + len(notes))
        figure = Figure(figsize=(WIDTH, height), layout="constrained")
        grid = figure.subplots(len(report.results), 3, width_ratios=(2, 1, 1), squeeze=False)
        for result, (curves, scores, chances) in zip(report.results, grid, strict=True):
            _draw_curves(curves, result, report.metric, colours)
            _draw_scores(scores, result, report, colours)
            _draw_chances(chances, result, colours)
        keys = [Line2D([], [], color=colour) for colour in colours.values()]
        figure.legend(keys, labels, loc="outside upper left", ncols=across, frameon=False)
        figure.supxlabel("\n".join(notes), x=0.01, ha="left", fontsize=8, color="dimgrey")
        figure.savefig(path, dpi=150)


def _draw_curves(axes: Axes, result: Result, metric: str, colours: Mapping[str, ColorType]) -> None:
    for standing in result.standings:
        frames, values, lows, highs = standing.lines
        colour = colours[standing.variant]
        axes.plot(frames, values, color=colour, marker="." if len(frames) < 10 else None)
        axes.fill_between(frames, lows, highs, color=colour, alpha=0.2, linewidth=0)
    for scored in set(result.tasks.values()):
        if any(frames > scored for standing in result.standings for frames in standing.frames):
            axes.axvline(scored, color="grey", linestyle=":")
    axes.set(title=result.title, xlabel="frames", ylabel=f"{metric}, IQM")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_scores(
    axes: Axes, result: Result, report: Report, colours: Mapping[str, ColorType]
) -> None:
    for row, standing in enumerate(result.standings):
        scores = list(standing.scores.values())
        _draw_estimate(axes, row, standing.iqm, colours[standing.variant])
        axes.plot(scores, [row] * len(scores), ".", color="dimgrey", markersize=3)
    _name_rows(axes, [standing.variant for standing in result.standings])
    score = "score" if report.mode == "max" else "lower is better"
    axes.set(title=f"IQM, {report.confidence:.0%} interval", xlabel=f"{score}; a dot is a run")


def _draw_chances(axes: Axes, result: Result, colours: Mapping[str, ColorType]) -> None:
    pairs = result.improvements
    if len(pairs) > MOST_PAIRS:
        pairs = [pair for pair in pairs if pair.variant == result.standings[0].variant]
    if not pairs:
        axes.set_axis_off()
        return
    for row, pair in enumerate(pairs):
        _draw_estimate(axes, row, pair.probability, colours[pair.variant])
    _name_rows(axes, [f"{pair.variant} > {pair.over}" for pair in pairs])
    axes.axvline(0.5, color="grey", linestyle=":")
    axes.set(title="Probability of improvement", xlim=(-0.03, 1.03))


def _draw_estimate(axes: Axes, row: int, estimate: Estimate, colour: ColorType) -> None:
    if estimate.low is not None and estimate.high is not None:
        axes.barh(row, estimate.high - estimate.low, 0.5, estimate.low, color=colour, alpha=0.35)
    axes.vlines(estimate.value, row - 0.25, row + 0.25, color=colour, linewidth=2)


def _name_rows(axes: Axes, names: list[str]) -> None:
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(names)), names)
    margin = max(4 - len(names), 1) / 2  # or a lone bar would fill the panel
    axes.set_ylim(len(names) - 1 + margin, -margin)
