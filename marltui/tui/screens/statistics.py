"""Runs grouped by the settings that differ, with error bars, as `marltui compare` gives them."""

from collections.abc import Sequence
from contextlib import suppress

from marltui import formatting
from marltui.errors import MarltuiError
from marltui.reports import tables
from marltui.reports.comparison import Report, compare
from marltui.reports.results import Result
from marltui.runs.control.status import Status
from marltui.runs.history.metrics import MetricReader
from marltui.runs.run import Run
from marltui.tui.controls import Cursor
from marltui.tui.draw.plot import Curve, plot_over_frames
from marltui.tui.draw.table import Column, pointed_table
from marltui.tui.draw.text import Block, Line, banner, indented, notice, rule, wrap
from marltui.tui.draw.theme import series_role
from marltui.tui.session import Session
from marltui.tui.threads import in_thread, or_why_not
from marltui.tui.views import Screen

SCORE, EVAL_RETURN = "score", "eval_return"
LEAST_CHART_HEIGHT = 4
# The width of the letter, the runs, the IQM and its interval. The chances give way to the settings.
NUMBERS_WIDTH = 36
# `Column.optional` for the runs, the IQM and its interval, and the chance and its interval.
_OPTIONAL = (0, 0, 0, 1, 2)


class StatisticsScreen(Screen):
    poll_seconds = 2.0
    hints = ("group",)

    def __init__(self, session: Session, runs: Sequence[Status]) -> None:
        self._session, self._runs = session, [Run(status.path) for status in runs]
        self._metric, self._results, self._rival = Cursor([SCORE]), Cursor(), Cursor()
        self._report: Report | str = "Reading the runs."
        """A string says why there is no report."""
        self._basis: object = None

    @property
    def handlers(self) -> Sequence[object]:
        return [self, self._rival]

    @property
    def note(self) -> str:
        others = (f", Tab shows {x}" for x in self._metric.items if x != self._metric.item)
        return "j k choose the rival" + "".join(others)

    @property
    def footer_words(self) -> dict[str, str]:
        results = [] if isinstance(self._report, str) else self._report.results
        differing = {
            "task": len({tuple(result.tasks) for result in results}),
            "group": len({result.group for result in results}),
        }
        return {"group": " or ".join(word for word, x in differing.items() if x > 1)}

    async def refresh(self) -> bool:
        metric = self._metric.item
        basis = metric, await in_thread(self._progress)
        if basis == self._basis:
            return False
        if EVAL_RETURN not in self._metric.items and await in_thread(self._has_evaluated):
            self._metric.follow([SCORE, EVAL_RETURN])
        named = None if metric == SCORE else metric
        self._report, self._basis = await or_why_not(compare, self._runs, named), basis
        if isinstance(self._report, Report):
            self._results.follow([result.title for result in self._report.results])
        return True

    def do_group(self, step: int) -> None:
        self._results.cycle(step)

    def do_panel(self, step: int) -> None:
        self._metric.cycle(step)
        self._session.wake()

    def draw(self, width: int, height: int) -> Block:
        title = [(f" {formatting.counted(len(self._runs), 'run')}  ", "bold")]
        if isinstance(report := self._report, str):
            return [banner(title, [], width), *notice(report, width, height - 1)]
        title.append((formatting.counted(len(report.variants), "variant"), ""))
        result, inner = report.results[self._results.index], width - 2
        self._rival.follow([standing.variant for standing in result.standings])
        roles = {variant.name: series_role(n) for n, variant in enumerate(report.variants)}

        place = f"{self._results.index + 1} of {len(report.results)}"
        above = [rule(heading := tables.heading(report, result), inner, place)]
        if len(heading) + len(place) + 2 > inner:
            measure = heading.removeprefix(f"{result.title}: ")
            above = [rule(result.title, inner, place), *wrap(measure, inner, "muted")]
        above += self._table(report, result, roles, inner, max(height // 3, 2))
        notes = [line for note in report.notes for line in wrap(note, inner, "warn")]
        notes = notes[: max(height - 1 - len(above) - LEAST_CHART_HEIGHT, 1)]
        chart = self._chart(result, roles, inner, height - 1 - len(above) - len(notes))
        return [banner(title, [], width), *indented([*above, *chart, *notes])]

    def _progress(self) -> list[object]:
        """A report stays right while this stays the same."""
        return [(x.state, x.iteration, x.changes, x.final) for x in map(Run.status, self._runs)]

    def _has_evaluated(self) -> bool:
        for run in self._runs:
            with suppress(MarltuiError, OSError):  # the report says so
                keys = MetricReader(run.metrics_path).keys()
                if any(key.startswith(f"{EVAL_RETURN}/") for key in keys):
                    return True
        return False

    def _table(
        self, report: Report, result: Result, roles: dict[str, str], width: int, height: int
    ) -> Block:
        titles, *rows = tables.summary(report, result, self._rival.item or "", short=True)
        room = max(width - NUMBERS_WIDTH, width // 3)
        columns = [Column(titles[0]), Column(titles[1], most=room)]
        spare = zip(titles[2:], _OPTIONAL, strict=False)  # a lone variant has no chances
        columns += [Column(title, optional=rank) for title, rank in spare]
        unscored = range(len(result.standings), len(rows))
        cells: list[list[Line]] = [
            [[(cell, roles[rows[at][0]] if n < 2 else "")] for n, cell in enumerate(rows[at])]
            for at in [*self._rival.window(height - 1), *unscored][: height - 1]
        ]
        lines = pointed_table(columns, cells, self._rival.row, width)
        name, label, *_ = rows[self._rival.index]
        if any(len(row[1]) > room for row in rows):  # what tells them apart may be cut off
            lines += wrap(label, width, roles[name], lead=[(f"  {name}: ", "muted")])[:3]
        return lines

    def _chart(self, result: Result, roles: dict[str, str], width: int, height: int) -> Block:
        """The rival's curve and band lie on top."""
        curves = []
        for standing in sorted(result.standings, key=lambda x: x.variant == self._rival.item):
            frames, values, lows, highs = standing.lines
            if len(frames):
                name = standing.variant
                curves.append(Curve(frames, values, roles[name], name[0], (lows, highs)))
        if not curves or height < 2:
            return [[]] * height
        return plot_over_frames(curves, width, height, smoothing=0, marks=[*result.tasks.values()])
