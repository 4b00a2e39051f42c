"""A report as a table for a paper: a row for each variant, and a column for each task."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from marltui.reports.comparison import Report
from marltui.reports.results import Result
from marltui.reports.statistics import Estimate

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{
        letter: rf"$\{name}$"
        for letter, name in zip(
            "αβγελτ", ("alpha", "beta", "gamma", "epsilon", "lambda", "tau"), strict=True
        )
    },
}


class Cell(NamedTuple):
    value: str
    interval: tuple[str, str] | None
    is_best: bool


def latex(report: Report, title: str | None) -> str:
    """It needs the booktabs package."""

    def spell(cell: Cell) -> str:
        value = rf"\mathbf{{{cell.value}}}" if cell.is_best else cell.value
        interval = rf" {{\scriptsize $[{', '.join(cell.interval)}]$}}" if cell.interval else ""
        return f"${value}${interval}"

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))

    heading, *rows = _grid(report, escaped, spell)
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{escaped(_caption(report, title))}}}"]
    lines += [rf"\begin{{tabular}}{{l{'c' * (len(heading) - 1)}}}", r"\toprule"]
    lines += [" & ".join(heading) + r" \\", r"\midrule", *(" & ".join(x) + r" \\" for x in rows)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}"])


def markdown(report: Report, title: str | None) -> str:
    def spell(cell: Cell) -> str:
        interval = f" [{', '.join(cell.interval)}]" if cell.interval else ""
        return (f"**{cell.value}**" if cell.is_best else cell.value) + interval

    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_|<>\[\]$~&#]", r"\\\g<0>", " ".join(text.split()))

    heading, *rows = _grid(report, escaped, spell)
    lines = (f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))
    return "\n".join([escaped(_caption(report, title)), "", *lines])


def _caption(report: Report, title: str | None) -> str:
    results = report.panels.values()
    seeds = _span([len(standing.scores) for result in results for standing in result.standings])
    frames = _span([length for result in results for length in result.tasks.values()])
    method = (
        f"Interquartile mean of {report.name_of(report.metric)} at {frames} frames, over {seeds} "
        f"seed{'s' * (seeds != '1')}, with {report.confidence:.0%} bootstrap intervals."
    )
    lower = " Lower is better." * (report.mode == "min")
    return f"{title.rstrip('.')}. {method}{lower}" if title else method + lower


def _span(counts: Sequence[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def _grid(
    report: Report, escaped: Callable[[str], str], spell: Callable[[Cell], str]
) -> list[list[str]]:
    several = {f"{k}, normalised": x for k, x in report.overall.items() if len(x.tasks) > 1}
    columns = {title: _cells(result) for title, result in (report.panels | several).items()}
    rows = [
        [
            escaped(report.label(name)),
            *(spell(x[name]) if name in x else "" for x in columns.values()),
        ]
        for name in (variant.name for variant in report.variants)
    ]
    return [["", *map(escaped, columns)], *rows]


def _cells(result: Result) -> dict[str, Cell]:
    """A column has the same decimals throughout, enough for three digits of its largest."""
    decimals = _decimals([standing.iqm for standing in result.standings])
    cells, best = {}, result.standings[0].iqm.value
    for standing in result.standings:
        iqm = standing.iqm
        low, high = (f"{end or 0:.{decimals}f}" for end in (iqm.low, iqm.high))
        interval = None if iqm.low is None else (low, high)
        is_best = iqm.value == best and len(result.standings) > 1
        cells[standing.variant] = Cell(f"{iqm.value:.{decimals}f}", interval, is_best)
    return cells


def _decimals(estimates: Sequence[Estimate]) -> int:
    exponent = int(f"{max(abs(each.value) for each in estimates):e}".partition("e")[2])
    return max(2 - exponent, 0)
