"""Several runs on the same charts, each with its letter, and the settings that differ."""

from collections.abc import Sequence
from string import ascii_uppercase

from marltui.config.dotted import differing, shown
from marltui.reports.variants import short_key
from marltui.runs.control.status import Status
from marltui.runs.run import Run
from marltui.tui.browser import Plotted
from marltui.tui.charts import Charts, Trace
from marltui.tui.draw.table import Column, table
from marltui.tui.draw.text import Block, Line, beside, rule, sized
from marltui.tui.draw.theme import GROUP_COLOURS, series_role
from marltui.tui.feeds.run import RunFeed, Snapshot
from marltui.tui.feeds.runs import Entry
from marltui.tui.threads import in_thread

MOST_RUNS = 2 * GROUP_COLOURS
LEAST_CHART_WIDTH = 36


class OverlaidRuns:
    def __init__(self, runs: Sequence[Status]) -> None:
        self._left_out = len(runs[MOST_RUNS:])
        self._feeds = [RunFeed(Run(status.path)) for status in runs[:MOST_RUNS]]
        self.snapshots = [Snapshot(Entry(status)) for status in runs[:MOST_RUNS]]
        self.charts = Charts()

    @property
    def lacks_data(self) -> bool:
        return any(each.history.lacks_data or not each.topics for each in self.snapshots)

    @property
    def keys(self) -> dict[str, None]:
        return {key: None for each in self.snapshots for key in each.history.keys}

    async def refresh(self) -> bool:
        earlier = self.snapshots
        self.snapshots = await in_thread(lambda: [feed.poll(["config"]) for feed in self._feeds])
        return self.snapshots != earlier

    def aim(self) -> None:
        live = any(not each.status.state.ended for each in self.snapshots)
        self.charts.aim([each.history for each in self.snapshots], live)

    def plotted(self, key: str) -> Plotted:
        having = [(n, each) for n, each in enumerate(self.snapshots) if key in each.history.keys]
        return Plotted(
            [Trace(each.history, key, series_role(n), ascii_uppercase[n]) for n, each in having],
            [mark for _, each in having for mark in each.marks()],
        )

    def differences(self) -> list[str]:
        return differing([each.config for each in self.snapshots if each.config])

    def legend(self, width: int, first: int = 0) -> Block:
        """A row for each run, with as many of the settings that differ as fit, from `first` on."""
        keys = self.differences()
        short = [short_key(key) for key in keys]
        columns = [Column("Run", most=width // 2)]
        columns += [Column(name, optional=n, most=32) for n, name in enumerate(short[first:], 1)]
        rows: list[list[Line]] = [
            [
                [(f"{ascii_uppercase[n]} {each.status.id}", series_role(n))],
                *([(shown(each.config, key), "")] for key in keys[first:]),
            ]
            for n, each in enumerate(self.snapshots)
        ]
        lines = table(columns, rows, width)
        if self._left_out:
            lines.append([(f"and {self._left_out} more, not drawn", "muted")])
        return lines

    def preview(self, width: int, height: int) -> Block:
        """Charts of the groups' returns, to go under the list of runs."""
        self.aim()
        keys = [key for key in self.keys if key.startswith("return/") and key.count("/") == 1]
        keys = keys[: max(width // LEAST_CHART_WIDTH, 1)]
        legend = self.legend(width)[: max(height // 3, 3)]
        size = (width + 1) // max(len(keys), 1) - 1, height - 1 - len(legend)
        charts = [(self.charts.draw(key, *self.plotted(key), size), size[0]) for key in keys]
        heading = rule("Marked runs", width, self.charts.caption)
        return sized([heading, *legend, *beside(charts)], height)
