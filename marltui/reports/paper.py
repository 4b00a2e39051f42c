"""A report as a table for a paper: a row for each variant, and a column for each task."""

import re
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

from marltui.formatting import counted, single_line
from marltui.reports.comparison import Report
from marltui.reports.results import NORMALISED, Result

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
    interval: str
    """The interval in brackets, or nothing for a single run."""
    is_best: bool
    runs: str
    """The number of runs, or nothing where all cells have the same and the caption gives it."""


def latex(report: Report, title: str | None) -> str:
    """A LaTeX table, which needs the booktabs package."""

    def spell(cell: Cell) -> str:
        value = rf"\mathbf{{{cell.value}}}" if cell.is_best else cell.value
        interval = rf" {{\scriptsize ${cell.interval}$}}" if cell.interval else ""
        count = rf" {{\scriptsize {cell.runs}}}" if cell.runs else ""
        return (f"${value}$" if value else "") + interval + count

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in _words(text))

    heading, *rows = grid(report, escaped, spell)
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{escaped(caption(report, title))}}}"]
    lines += [r"\medskip", r"\small"]  # `article` leaves no space under a caption
    lines += [rf"\begin{{tabular}}{{l{'c' * (len(heading) - 1)}}}", r"\toprule"]
    lines += [" & ".join(heading) + r" \\", r"\midrule", *(" & ".join(x) + r" \\" for x in rows)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}"])


def markdown(report: Report, title: str | None) -> str:
    def spell(cell: Cell) -> str:
        value = f"**{cell.value}**" if cell.is_best else cell.value
        return " ".join(filter(None, (value, cell.interval, cell.runs)))

    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_|<>\[\]$~&#]", r"\\\g<0>", _words(text))

    heading, *rows = grid(report, escaped, spell)
    lines = (f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))
    return "\n".join([escaped(caption(report, title)), "", *lines])


def _words(text: str) -> str:
    return " ".join(single_line(text).split())


def caption(report: Report, title: str | None) -> str:
    results = report.panels.values()
    standings = [standing for result in results for standing in result.standings]
    seeds = _span([standing.seeds for standing in standings])
    frames = _span([length for result in results for length in result.tasks.values()])
    task = f" on {report.name_of(name)}" if (name := _common_task(report)) else ""
    sample = f"{seeds} seed{'s' * (seeds != '1')}"
    if report.episodes:
        sample += f" of {_span(report.episodes)} episode{'s' * (report.episodes != [1])}"
        sample += " each" * (seeds != "1")
    words = [
        f"Interquartile mean of {report.measure}{task} at {frames} frames, over {sample}, "
        f"with {report.confidence:.0%} intervals."
    ]
    if report.overridden and any(variant.settings for variant in report.variants):
        words.append("Settings in the rows are those of the training.")
    if pooled := next((x for x in report.results if len(x.tasks) > 1), None):
        given = report.names.get(pooled.where) or report.names.get(NORMALISED)
        scores = f"Scores under {given}" if given else "Normalised scores"
        words.append(f"{scores} go from 0, the lowest value seen on a task, to 1, the highest.")
    words += ["Lower is better."] * (report.mode == "min")
    if failed := len({run for variant in report.variants for run in variant.failed}):
        verb = "is" if failed == 1 else "are"
        words.append(f"{counted(failed, 'run')} failed, and {verb} left out.")
    words += ["Each cell's number of runs is in brackets."] * _counts_differ(report)
    return " ".join([f"{title.rstrip('.')}.", *words] if title else words)


def _common_task(report: Report) -> str:
    """The name that all columns would begin with. The caption has it, to keep the table narrow."""
    tasks = (task for result in report.results for task in result.tasks)
    return report.task if report.task and report.task not in tasks else ""


def _counts_differ(report: Report) -> bool:
    results = report.panels.values()
    counts = {standing.count for result in results for standing in result.standings}
    return len(counts) > 1 or any(x.failed for x in results) or not min(counts).isdecimal()


def _span(counts: Sequence[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def grid(
    report: Report, escaped: Callable[[str], str], spell: Callable[[Cell], str]
) -> list[list[str]]:
    results = sorted(report.results, key=lambda result: len(result.tasks) > 1)
    columns = {
        title: _cells(result, _counts_differ(report))
        for title, result in report.titled(results, _common_task(report)).items()
    }
    rows = [["", *map(escaped, columns)]]
    for name in (variant.name for variant in report.variants):
        cells = (spell(column[name]) if name in column else "" for column in columns.values())
        rows.append([escaped(report.label(name)), *cells])
    return rows


def _cells(result: Result, with_counts: bool) -> dict[str, Cell]:
    """A column has the same decimals throughout, for three digits of its values and intervals."""
    iqms = [standing.iqm for standing in result.standings]
    # The median, so that one wild interval doesn't round the other rows away.
    reach = median(max(abs(x.low or 0), abs(x.high or 0)) for x in iqms)
    largest = max(reach, *(abs(x.value) for x in iqms))
    exponent = int(f"{largest:e}".partition("e")[2])
    if len(result.tasks) > 1:  # normalised columns are alike, even where an interval reaches 1
        exponent = -1
    digits = f"z.{max(2 - exponent, 0)}f"
    cells = {name: Cell("", "", False, f"(0, {x} failed)") for name, x in result.failed.items()}
    for standing in result.standings:
        iqm = standing.iqm
        interval = "" if iqm.low is None else f"[{iqm.low:{digits}}, {iqm.high:{digits}}]"
        is_best = iqm.value == result.standings[0].iqm.value and len(result.standings) > 1
        runs = f"({standing.count})" if with_counts else ""
        cells[standing.variant] = Cell(f"{iqm.value:{digits}}", interval, is_best, runs)
    return cells
