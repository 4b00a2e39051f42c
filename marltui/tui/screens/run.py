"""One run, in tabs."""

import asyncio

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.message import Message
from textual.widgets import ContentSwitcher

from marltui import formatting
from marltui.runs.run import Run
from marltui.runs.status import Status
from marltui.tui import keys, palette
from marltui.tui.feed import RunFeed, Snapshot
from marltui.tui.screens.base import SteeringScreen
from marltui.tui.screens.runs import RunsScreen
from marltui.tui.widgets.charts import GroupCharts
from marltui.tui.widgets.events import RecentEvents, event_lines
from marltui.tui.widgets.groups import AgentTable, GroupTable, diversity_matrix
from marltui.tui.widgets.header import RunHeader
from marltui.tui.widgets.memory import MemoryPanel
from marltui.tui.widgets.text import Label, Line, TextPane

TABS = ("overview", "agents", "events", "log", "config")
_FOCUS = {"overview": "#groups", "agents": "#agent-rows"}
REFRESH_SECONDS = 0.4
MOST_EVENTS_SHOWN = 1000


class RunScreen(SteeringScreen):
    BINDINGS = keys.bindings("group", "screen", "run")
    VERTICAL_BREAKPOINTS = [(0, "-short"), (34, "-tall")]

    class Left(Message):
        """The user wants the list of runs."""

    def __init__(self, run: Run, read_only: bool) -> None:
        super().__init__(read_only)
        self._run = run
        self._tab = TABS[0]
        self._snapshot: Snapshot | None = None

    @property
    def target(self) -> Status | None:
        return self._snapshot.status if self._snapshot else None

    @property
    def selected_group(self) -> str | None:
        return self.query_one(GroupTable).selected

    def compose(self) -> ComposeResult:
        yield RunHeader()
        yield Line(id="tabs")
        with ContentSwitcher(initial=self._tab):
            with Vertical(id="overview"):
                yield MemoryPanel()
                yield GroupTable(id="groups")
                yield GroupCharts()
                yield RecentEvents()
            with Vertical(id="agents"):
                yield AgentTable(id="agent-rows")
                yield Label(id="diversity")
            yield TextPane(id="events", follow=True)
            yield TextPane(id="log", follow=True)
            yield TextPane(id="config")
        yield from self.compose_foot()

    def on_mount(self) -> None:
        self.action_tab(self._tab)
        self._keep_fresh()

    def on_data_table_row_highlighted(self, message: AgentTable.RowHighlighted) -> None:
        if isinstance(table := message.data_table, AgentTable) and table.selected:
            self.query_one(GroupTable).select(table.selected.partition("/")[0])
        self._show()

    def action_tab(self, tab: str) -> None:
        self._tab = self.query_one(ContentSwitcher).current = tab
        self.set_focus(self.query_one(_FOCUS.get(tab, f"#{tab}")))
        names = [
            Text(f"{number} {name}", "bold underline" if name == tab else palette.MUTED)
            for number, name in enumerate(TABS, 1)
        ]
        self.query_one("#tabs", Line).show(Text("   ").join(names))
        self._show()

    def action_move_tab(self, step: int) -> None:
        self.action_tab(TABS[(TABS.index(self._tab) + step) % len(TABS)])

    def action_move_group(self, step: int) -> None:
        if self.target is not None and self.selected_group in self.target.groups:
            names = list(self.target.groups)
            name = names[(names.index(self.selected_group) + step) % len(names)]
            self.query_one(GroupTable).select(name)
            self.query_one(AgentTable).select(f"{name}/{self.target.groups[name].agents[0]}")

    def action_leave(self) -> None:
        if self.is_active:
            self.post_message(self.Left())

    def action_back(self) -> None:
        if self._tab != TABS[0]:
            self.action_tab(TABS[0])
        elif any(isinstance(screen, RunsScreen) for screen in self.app.screen_stack):
            self.action_leave()
        else:
            self.app.exit()

    @work
    async def _keep_fresh(self) -> None:
        feed = await asyncio.to_thread(RunFeed, self._run)
        while True:
            self._snapshot = await asyncio.to_thread(feed.poll)
            if not self.query(RunHeader):  # the screen closed during the read
                return
            self._show()
            await asyncio.sleep(REFRESH_SECONDS)

    def _show(self) -> None:
        if (snapshot := self._snapshot) is None:
            return
        self.query_one(RunHeader).show_status(snapshot.status)
        self.query_one(GroupTable).show(snapshot)
        self.query_one(AgentTable).show(snapshot)
        match self._tab:
            case "overview":
                self.query_one(MemoryPanel).show_run(snapshot)
                self.query_one(GroupCharts).show(snapshot, self.selected_group)
                self.query_one(RecentEvents).show_events(snapshot)
            case "agents" if name := self.selected_group:
                matrix = diversity_matrix(name, snapshot.status.groups[name])
                self.query_one("#diversity", Label).show(matrix)
            case "events":
                self.query_one("#events", TextPane).show(event_lines(snapshot, MOST_EVENTS_SHOWN))
            case "log":
                self.query_one("#log", TextPane).show(
                    Text(formatting.printable("\n".join(snapshot.log)))
                )
            case "config":
                self.query_one("#config", TextPane).show(Text(snapshot.config))
