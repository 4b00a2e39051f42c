"""The list of all runs."""

import asyncio
from dataclasses import dataclass

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.message import Message
from textual.widgets import Static

from marltui import formatting
from marltui.runs.home import home
from marltui.runs.run import Run
from marltui.runs.status import Status
from marltui.tui import keys, palette
from marltui.tui.feed import read_all_runs
from marltui.tui.screens.base import SteeringScreen
from marltui.tui.widgets.memory import MemoryPanel
from marltui.tui.widgets.table import Table
from marltui.tui.widgets.text import Line

REFRESH_SECONDS = 1.0


class RunsScreen(SteeringScreen):
    BINDINGS = keys.bindings("screen")

    @dataclass
    class Opened(Message):
        run: Run

    def __init__(self, read_only: bool) -> None:
        super().__init__(read_only)
        self._statuses: dict[str, Status] = {}

    @property
    def target(self) -> Status | None:
        return self._statuses.get(self.query_one(Table).selected or "")

    def compose(self) -> ComposeResult:
        yield Line(id="title")
        yield MemoryPanel()
        yield Table("Run", "State", "Iteration", "Task", "Returns", id="runs")
        yield Static("No runs yet.\nQuit with q, and start one with: marltui launch", id="empty")
        yield from self.compose_foot()

    def on_mount(self) -> None:
        self.query_one("#empty").display = False
        self._keep_fresh()

    def on_data_table_row_selected(self) -> None:
        if self.target is not None and self.is_active:
            self.post_message(self.Opened(Run(self.target.path)))

    @work
    async def _keep_fresh(self) -> None:
        while True:
            if self.is_current:
                statuses, readings = await asyncio.to_thread(read_all_runs)
                if not self.query(Table):  # the app closed during the read
                    return
                self.query_one(MemoryPanel).show_machine(readings)
                self._show(statuses)
            await asyncio.sleep(REFRESH_SECONDS)

    def _show(self, statuses: list[Status]) -> None:
        self._statuses = {status.id: status for status in statuses}
        live = sum(not status.state.ended for status in statuses)
        summary = f"  {live} of {len(statuses)} runs live · Enter opens one · {home()}"
        self.query_one("#title", Line).show(
            Text.assemble(("marltui", "bold"), (summary, palette.MUTED))
        )
        table = self.query_one(Table)
        table.show_rows({status.id: _row(status) for status in statuses})
        table.display, self.query_one("#empty").display = bool(statuses), not statuses
        table.focus()


def _row(status: Status) -> tuple[Text, ...]:
    returns = Text(" ").join(
        Text.assemble(
            (f"{name} ", palette.group_colour(position)), formatting.number(group.last_return)
        )
        for position, (name, group) in enumerate(status.groups.items())
        if group.last_return is not None
    )
    return (
        Text(status.id),
        palette.state_label(status.state),
        Text(status.iterations_text, justify="right"),
        Text(f"{status.algorithm} {status.task.rpartition('/')[2]}"),
        Text(formatting.printable(status.error), palette.BAD) if status.error else returns,
    )
