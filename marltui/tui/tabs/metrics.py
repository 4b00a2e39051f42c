"""Any of the run's metrics, by name."""

from marltui.tui.browser import MetricBrowser, Plotted
from marltui.tui.charts import Trace
from marltui.tui.draw.text import Block
from marltui.tui.tabs.base import Shown, Tab


class MetricsTab(Tab):
    hints = ("filter", "maximise", "pin", "log", "smooth", "zoom", "cursor", "axis")
    query = ""

    def __init__(self, run: Shown) -> None:
        super().__init__(run)
        self._browser = MetricBrowser(run.charts)
        self.handlers = [self._browser, self._browser.cursor, run.charts]

    def filter(self, query: str) -> None:
        self.query = query
        self._browser.offer(self.run.history.keys, query)

    @property
    def selected(self) -> str | None:
        return self._browser.cursor.item

    def select(self, key: str) -> None:
        self.filter("")
        self._browser.cursor.select(key)

    def draw(self, width: int, height: int) -> Block:
        return self.run.waiting(width, height) or self._browser.draw(self._plotted, width, height)

    def _plotted(self, key: str) -> Plotted:
        group = next((part for part in key.split("/")[1:] if part in self.run.status.groups), None)
        trace = Trace(self.run.history, key, self.run.role_of(group))
        return Plotted([trace], self.run.snapshot.marks(group))
