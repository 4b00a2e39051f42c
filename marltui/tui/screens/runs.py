"""The list of all runs, with those that need attention first."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from marltui import formatting
from marltui.runs.home import home
from marltui.runs.run import Run
from marltui.runs.status import Status
from marltui.tui.controls import Cursor, matches, words_of
from marltui.tui.dialogs.base import FilterPrompt
from marltui.tui.draw import listing, marks
from marltui.tui.draw.run import advice, alarms, finding_line, machine_lines, needs_attention
from marltui.tui.draw.table import pointed, table
from marltui.tui.draw.text import Block, Line, joined, notice, sized, spread, styled, width_of
from marltui.tui.draw.theme import group_role
from marltui.tui.feeds.runs import Entry, RunsFeed
from marltui.tui.session import Session
from marltui.tui.steering import Selection, Steering
from marltui.tui.threads import in_thread
from marltui.tui.views import Choice, Screen

if TYPE_CHECKING:
    from marltui.tui.comparison import Comparison

DETAIL_HEIGHT = 3


class RunsScreen(Screen):
    """What needs NumPy is imported on its first use, so that this screen shows sooner."""

    poll_seconds = 1.0
    is_first = True

    def __init__(self, session: Session) -> None:
        self._session, self._feed = session, RunsFeed()
        self._entries: dict[str, Entry] | None = None
        self._cursor, self._steering = Cursor(), Steering(session, self._selection)
        self._order, self._reversed = Cursor(list(listing.ORDERS)), False
        self._query = ""
        self._live = self._urgent = 0
        self._marked: list[str] = []
        self._comparison: Comparison | None = None

    @property
    def handlers(self) -> Sequence[object]:
        return [self, self._cursor, self._steering]

    @property
    def hints(self) -> Sequence[str]:
        if not self._entries:
            return ["new"]
        if self._marked:
            return ["mark", "overlay", "pause", "checkpoint", "stop", "edit", "filter"]
        return ["open", "filter", "mark", "new", "pause", "sort", "checkpoint", "watch"]

    @property
    def hungry(self) -> bool:
        return self._comparison is not None and self._comparison.hungry

    @property
    def places(self) -> list[Choice]:
        entries = (self._entries or {}).values()
        return [Choice(x.status.id, "run", partial(self._open, x.status)) for x in entries]

    async def refresh(self) -> bool:
        watched = [run.id for run in self._selection().runs]
        entries = await in_thread(self._feed.poll, watched)
        earlier, self._entries = self._entries, entries
        if changed := self._entries != earlier:
            self._live = sum(not entry.status.state.ended for entry in entries.values())
            self._urgent = sum(needs_attention(entry.status) for entry in entries.values())
            self._cursor.follow([name for name in self._cursor.items if name in entries])
            self._mark([name for name in self._marked if name in entries])
            self._arrange(keep=self._cursor.item)
        return (self._comparison is not None and await self._comparison.refresh()) or changed

    def do_open(self) -> None:
        if (run := self._selection().run) is not None:
            self._open(run)

    def do_tab(self, name: str) -> None:
        if (run := self._selection().run) is not None:
            self._open(run, name)

    def do_watch(self) -> None:
        from marltui.tui.screens.player import PlayerScreen

        if (run := self._selection().run) is not None:
            self._session.push(PlayerScreen(self._session, Run(run.path)))

    def do_filter(self) -> None:
        self._session.dialog = FilterPrompt(self._session, self._query, self._filter)

    def do_escape(self) -> None:
        self._filter("") if self._query else self._mark([])

    def do_sort(self, step: int) -> None:
        self._order.cycle(step)
        self._arrange()

    def do_reverse(self) -> None:
        self._reversed = not self._reversed
        self._arrange()

    def do_mark(self) -> None:
        if (name := self._cursor.item) is not None:
            others = [each for each in self._marked if each != name]
            self._mark(others if name in self._marked else [*others, name])
            self._cursor.do_move(1)

    def do_mark_all(self) -> None:
        shown = list(self._cursor.items)
        self._mark([] if set(shown) == set(self._marked) else shown)

    def do_overlay(self) -> None:
        from marltui.tui.screens.overlay import OverlayScreen

        if runs := self._selection().runs:
            self._session.push(OverlayScreen(self._session, runs))

    def draw(self, width: int, height: int) -> Block:
        above = [self._title(width), *(self._machine(width) if height >= 12 else [])]
        rest = height - len(above)
        if self._entries is None:
            return above
        if (run := self._selection().run) is None:
            return above + notice(self._why_empty(), width, rest)
        below = self._detail(run, width) if rest >= 10 else []
        if self._comparison is not None and rest >= 14:
            room = max(rest // 2, rest - len(self._cursor.items) - 2)
            below = [[(" ", ""), *line] for line in self._comparison.preview(width - 2, room)]
        return [*above, *sized(self._table(width, rest - len(below)), rest - len(below)), *below]

    def _selection(self) -> Selection:
        entries, name = self._entries or {}, self._cursor.item
        marked = [entries[each].status for each in self._marked]
        return Selection(entries[name].status if name else None, marked)

    def _open(self, status: Status, tab: str = "overview") -> None:
        from marltui.tui.screens.run import RunScreen

        self._session.push(RunScreen(self._session, Run(status.path), status, tab))

    def _filter(self, query: str) -> None:
        self._query = query
        self._arrange()

    def _mark(self, names: list[str]) -> None:
        if names != self._marked:
            from marltui.tui.comparison import Comparison

            self._marked = names
            marked = self._selection().marked if self._entries and len(names) > 1 else ()
            self._comparison = Comparison(marked) if marked else None

    def _arrange(self, keep: str | None = None) -> None:
        """`keep` stays in spite of the filter, or the cursor would slide to another run."""
        order, words = listing.ORDERS[self._order.item or ""], words_of(self._query)
        entries = list((self._entries or {}).values())
        if words:
            entries = [
                x
                for x in entries
                if x.status.id == keep or matches(listing.searchable(x.status), words)
            ]
        here = self._session.readings
        entries.sort(key=lambda x: (order(x.status, x.gpu_memory(here)), -x.status.created))
        self._cursor.follow([x.status.id for x in (entries[::-1] if self._reversed else entries)])

    def _title(self, width: int) -> Line:
        urgent = self._urgent
        parts = [
            (
                f"{self._live} of {len(self._entries or ())} runs live",
                "",
                self._entries is not None,
            ),
            (f"{urgent} need{'s' * (urgent == 1)} attention", "bad bold", urgent),
            (f"{len(self._marked)} marked", "accent", self._marked),
            (f"/{self._query} shows {len(self._cursor.items)}", "warn", self._query),
        ]
        summary = joined(([(text, role)] for text, role, holds in parts if holds), " · ")
        order = f" by {self._order.item}{', reversed' * self._reversed} "
        title = [(" marltui  ", "bold"), *summary]
        return styled(spread(title, [(order, "muted")] if width >= 60 else [], width), "bar")

    def _machine(self, width: int) -> Block:
        if (readings := self._session.readings) is None:
            return [[]]
        if len(readings.gpus) <= 1:
            return [[(" ", ""), *line] for line in machine_lines(readings, readings.gpus)]
        memory = readings.memory
        meters = {f"GPU {gpu.index}": (gpu.used, gpu.total) for gpu in readings.gpus}
        meters["Host"] = memory.used, memory.total
        cells = [marks.small_meter(name, *amounts) for name, amounts in meters.items()]
        across = max(width // (max(map(width_of, cells)) + 2), 1)
        return [[(" ", ""), *joined(cells[n : n + across])] for n in range(0, len(cells), across)]

    def _table(self, width: int, height: int) -> Block:
        entries, cursor, here = self._entries or {}, self._cursor, self._session.readings
        shown = [entries[cursor.items[at]] for at in cursor.window(height - 1)]
        hosts = len({entry.status.host for entry in shown}) > 1
        rows = [listing.row(x.status, x.gpu_memory(here), width, hosts) for x in shown]
        heading, *lines = table(listing.columns(width), rows, width - 2)
        marked = [
            pointed(line, entry.status.id == cursor.item, width, self._gutter(entry.status))
            for entry, line in zip(shown, lines, strict=True)
        ]
        return [[("  ", ""), *heading], *marked]

    def _gutter(self, status: Status) -> tuple[str, str]:
        if status.id in self._marked:
            return "*", "accent bold"
        return ("!", "bad bold") if needs_attention(status) else (" ", "")

    def _detail(self, status: Status, width: int) -> Block:
        """What a narrow row has no room for."""
        returns = [
            [(f"{name} ", group_role(position)), *marks.value(group.last_return)]
            for position, (name, group) in enumerate(status.groups.items())
        ]
        about = [(f" {status.id}", "bold"), (f" {status.algorithm} {status.task} ", "muted")]
        place = f" {self._cursor.index + 1} of {len(self._cursor.items)} "
        progress = [(f"{status.iterations_text}, {formatting.number(status.frames)} frames", "")]
        trouble = [[(status.error, "bad")]] if status.error else map(finding_line, alarms(status))
        lines = [joined([[(advice(status), "warn")] * bool(advice(status)), progress, *returns])]
        lines = [[(" ", ""), *line] for line in [*lines, *trouble]]
        return sized([spread(about, [(place, "muted")], width, "─"), *lines], DETAIL_HEIGHT)

    def _why_empty(self) -> str:
        if self._entries:
            return f"No run matches {self._query}. Esc drops the filter."
        return f"No runs yet in {home()}.\nn starts one here, and so does: marltui launch"
