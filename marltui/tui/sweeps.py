"""The dashboard, opened on one sweep."""

from marltui.tui.app import Dashboard
from marltui.tui.screens.runs import RunsScreen


class SweepDashboard(Dashboard):
    def __init__(self, sweep: str, *, read_only: bool = False) -> None:
        super().__init__(read_only=read_only)
        self._sweep = sweep

    def on_ready(self) -> None:
        self.session.push(RunsScreen(self.session, self._sweep))
        self.session.screen.is_first = True
