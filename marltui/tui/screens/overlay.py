"""The marked runs, overlaid on any metric."""

from collections.abc import Sequence

from marltui import formatting
from marltui.runs.status import Status
from marltui.tui.browser import MetricBrowser
from marltui.tui.comparison import Comparison
from marltui.tui.dialogs.base import FilterPrompt
from marltui.tui.draw.text import Block, notice, spread, styled
from marltui.tui.screens.statistics import StatisticsScreen
from marltui.tui.session import Session
from marltui.tui.views import Screen


class OverlayScreen(Screen):
    hints = ("filter", "compare", "maximise", "log", "smooth", "zoom", "cursor", "axis")

    def __init__(self, session: Session, runs: Sequence[Status]) -> None:
        self._session, self._runs, self._comparison = session, runs, Comparison(runs)
        self._browser = MetricBrowser(self._comparison.charts)
        self._query = ""
        self._first_setting = 0

    @property
    def handlers(self) -> Sequence[object]:
        return [self, self._browser, self._browser.cursor, self._comparison.charts]

    @property
    def hungry(self) -> bool:
        return self._comparison.hungry

    async def refresh(self) -> bool:
        changed = await self._comparison.refresh()
        self._filter(self._query)
        return changed

    def do_filter(self) -> None:
        self._session.dialog = FilterPrompt(self._session, self._query, self._filter)

    def do_compare(self) -> None:
        self._session.push(StatisticsScreen(self._session, self._runs))

    def do_group(self, step: int) -> None:
        count = max(len(self._comparison.differences()), 1)
        self._first_setting = (self._first_setting + step) % count

    def do_escape(self) -> None:
        if not self._comparison.charts.step_back():
            self._filter("") if self._query else self._session.back()

    def draw(self, width: int, height: int) -> Block:
        comparison = self._comparison
        comparison.aim()
        count = len(comparison.differences())
        differ = f"{formatting.counted(count, 'setting')} differ{'s' * (count == 1)}"
        title = [
            (f" {formatting.counted(len(comparison.snapshots), 'run')}  ", "bold"),
            (differ, ""),
        ]
        scroll = [("[ ] scroll them ", "muted")] if count > 1 else []
        lines = comparison.legend(width - 2, self._first_setting)[: max(height // 3, 2)]
        rest = height - 1 - len(lines)
        if comparison.keys:
            lines += self._browser.draw(comparison.plotted, width - 2, rest)
        elif not comparison.hungry:
            lines += notice("None of these runs has finished an iteration.", width - 2, rest)
        return [styled(spread(title, scroll, width), "bar"), *([(" ", ""), *x] for x in lines)]

    def _filter(self, query: str) -> None:
        self._query = query
        self._browser.offer(self._comparison.keys, query)
