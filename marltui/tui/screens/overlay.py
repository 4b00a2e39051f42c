"""The marked runs, overlaid on any metric."""

from collections.abc import Sequence

from marltui import formatting
from marltui.runs.control.status import Status
from marltui.tui.browser import MetricBrowser
from marltui.tui.dialogs.base import FilterPrompt
from marltui.tui.draw.text import Block, banner, indented, notice
from marltui.tui.run_overlay import OverlaidRuns
from marltui.tui.screens.statistics import StatisticsScreen
from marltui.tui.session import Session
from marltui.tui.views import Screen


class OverlayScreen(Screen):
    hints = ("filter", "compare", "maximise", "log", "smooth", "zoom", "cursor", "axis")

    def __init__(self, session: Session, runs: Sequence[Status]) -> None:
        self._session, self._runs, self._overlaid = session, runs, OverlaidRuns(runs)
        self._browser = MetricBrowser(self._overlaid.charts)
        self._query = ""
        self._first_setting = 0

    @property
    def handlers(self) -> Sequence[object]:
        return [self, self._browser, self._browser.cursor, self._overlaid.charts]

    @property
    def lacks_data(self) -> bool:
        return self._overlaid.lacks_data

    async def refresh(self) -> bool:
        changed = await self._overlaid.refresh()
        self._filter(self._query)
        return changed

    def do_filter(self) -> None:
        self._session.dialog = FilterPrompt(self._session, self._query, self._filter)

    def do_compare(self) -> None:
        self._session.push(StatisticsScreen(self._session, self._runs))

    def do_group(self, step: int) -> None:
        count = max(len(self._overlaid.differences()), 1)
        self._first_setting = (self._first_setting + step) % count

    def do_escape(self) -> None:
        if self._overlaid.charts.step_back():
            return
        if self._query:
            self._filter("")
        else:
            self._session.do_back()

    def draw(self, width: int, height: int) -> Block:
        overlaid = self._overlaid
        overlaid.aim()
        count = len(overlaid.differences())
        differ = f"{formatting.counted(count, 'setting')} differ{'s' * (count == 1)}"
        runs = formatting.counted(len(overlaid.snapshots), "run")
        title = [(f" {runs}  ", "bold"), (differ, "")]
        scroll = [("[ ] scroll them ", "muted")] if count > 1 else []
        lines = overlaid.legend(width - 2, self._first_setting)[: max(height // 3, 2)]
        rest = height - 1 - len(lines)
        if overlaid.keys:
            lines += self._browser.draw(overlaid.plotted, width - 2, rest)
        elif not overlaid.lacks_data:
            lines += notice("None of these runs has finished an iteration.", width - 2, rest)
        return [banner(title, scroll, width), *indented(lines)]

    def _filter(self, query: str) -> None:
        self._query = query
        self._browser.offer(self._overlaid.keys, query)
