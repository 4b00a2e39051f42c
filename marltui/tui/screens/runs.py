"""The list of all runs or of one sweep's, with those that need attention first."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from marltui.runs.control.status import Status, ranked_together
from marltui.runs.filtering import needs_settings, run_matches, words_of
from marltui.runs.home import home
from marltui.runs.run import Run
from marltui.tui.actions import RunActions, Selection
from marltui.tui.controls import Cursor
from marltui.tui.dialogs.base import FilterPrompt
from marltui.tui.draw import listing
from marltui.tui.draw.machine import machine_summary
from marltui.tui.draw.run import advice_line, needs_attention
from marltui.tui.draw.table import pointed_table
from marltui.tui.draw.text import Block, Line, banner, indented, joined, notice, sized
from marltui.tui.feeds.details import Details
from marltui.tui.feeds.folds import Fold, fold_sweeps, with_trials_under_their_runs
from marltui.tui.feeds.runs import Entry, RunsFeed
from marltui.tui.session import Session
from marltui.tui.threads import in_thread
from marltui.tui.views import Choice, Screen

if TYPE_CHECKING:
    from marltui.tui.leaderboard import Leaderboard
    from marltui.tui.run_overlay import OverlaidRuns


class RunsScreen(Screen):
    """What needs NumPy is imported on its first use, so that this screen shows sooner."""

    poll_seconds = 1.0

    def __init__(
        self, session: Session, sweep: str | None = None, feed: RunsFeed | None = None
    ) -> None:
        self._session, self._sweep, self._feed = session, sweep, feed or RunsFeed()
        self._folds: dict[str, Fold] = {}
        self._entries: dict[str, Entry] = {}
        self._has_read = False
        self._cursor, self._actions = Cursor(), RunActions(session, self._selection)
        self._order, self._reversed = Cursor(list(listing.ORDERS)), False
        self._query, self._details = "", Details()
        self._live = self._queued = self._urgent = 0
        self._leaderboard: Leaderboard | None = None
        if sweep is not None:
            from marltui.tui import leaderboard

            self._leaderboard = leaderboard.Leaderboard(sweep)
            self._order.select("score")
        self._marked: list[str] = []
        self._overlaid: OverlaidRuns | None = None

    @property
    def handlers(self) -> Sequence[object]:
        return [self, self._cursor, self._actions, *filter(None, [self._leaderboard])]

    @property
    def footer_words(self) -> dict[str, str]:
        return self._actions.footer_words

    @property
    def hints(self) -> Sequence[str]:
        if not self._entries:
            return ["new"]
        if self._marked:
            return ["mark", "overlay", "compare", "pause", "checkpoint", "stop", "edit", "filter"]
        if self._sweep or self._cursor.item in self._folds:
            return ["open", "compare", "filter", "mark", "pause", "new", "sort", "checkpoint"]
        return ["open", "filter", "mark", "new", "pause", "sort", "checkpoint", "watch"]

    @property
    def lacks_data(self) -> bool:
        return self._overlaid is not None and self._overlaid.lacks_data

    @property
    def places(self) -> list[Choice]:
        runs = [Choice(x.id, "run", partial(self._open, x)) for x in self._statuses]
        return [*runs, *self._actions.forms]

    @property
    def _statuses(self) -> list[Status]:
        return [entry.status for entry in self._entries.values()]

    async def refresh(self) -> bool:
        watched, selected = [run.id for run in self._selection().runs], self._selection().run
        entries = await in_thread(self._feed.poll, watched)
        if self._sweep is not None:
            entries = {name: x for name, x in entries.items() if x.status.sweep == self._sweep}
        statuses = [entry.status for entry in entries.values()]
        with_settings = needs_settings(words_of(self._query))
        detailed = await in_thread(self._details.read, statuses, selected, with_settings)
        if self._leaderboard is not None:
            detailed |= await in_thread(self._leaderboard.read, statuses)
            entries = {x.id: entries[x.id]._replace(status=x) for x in ranked_together(statuses)}
        changed = detailed or entries != self._entries or not self._has_read
        self._entries, self._has_read = entries, True
        if changed:
            if self._sweep is None:
                self._folds = fold_sweeps(entries.values(), self._details.studies)
            self._queued = sum(status.in_queue for status in statuses)
            self._live = sum(not status.state.ended for status in statuses) - self._queued
            self._urgent = sum(map(needs_attention, statuses))
            self._cursor.follow([x for x in self._cursor.items if x in entries or x in self._folds])
            self._mark([name for name in self._marked if name in entries])
            self._arrange(keep=self._cursor.item)
        return (self._overlaid is not None and await self._overlaid.refresh()) or changed

    def do_open(self) -> None:
        if fold := self._folds.get(self._cursor.item or ""):
            self._session.push(RunsScreen(self._session, fold.members[0].sweep, self._feed))
        elif (run := self._selection().run) is not None:
            self._open(run)

    def do_tab(self, name: str) -> None:
        if (run := self._actions.one_run(with_networks=False)) is not None:
            self._open(run, name)

    def do_watch(self) -> None:
        from marltui.tui.screens.player import PlayerScreen

        if (run := self._actions.one_run()) is not None:
            player = partial(PlayerScreen, self._session, Run(run.path))
            self._actions.once_trusted([run], lambda: self._session.push(player()))

    def do_filter(self) -> None:
        self._session.dialog = FilterPrompt(self._session, self._query, self._filter)

    def do_escape(self) -> None:
        if self._query:
            self._filter("")
        elif self._marked or self.is_first:
            self._mark([])
        else:
            self._session.pop()

    def do_sort(self, step: int) -> None:
        self._order.cycle(step)
        self._arrange()

    def do_reverse(self) -> None:
        self._reversed = not self._reversed
        self._arrange()

    def do_mark(self) -> None:
        if (name := self._cursor.item) is not None:
            names = self._runs_in([name])
            others = [each for each in self._marked if each not in names]
            self._mark(others if self._is_marked(name) else [*others, *names])
            self._cursor.do_move(1)

    def do_mark_all(self) -> None:
        shown = self._runs_in(self._cursor.items)
        self._mark([] if set(shown) == set(self._marked) else shown)

    def do_overlay(self) -> None:
        from marltui.tui.screens.overlay import OverlayScreen

        if runs := self._selection().runs:
            self._session.push(OverlayScreen(self._session, runs))

    def do_compare(self) -> None:
        from marltui.tui.screens.statistics import StatisticsScreen

        runs = self._selection().runs
        if self._sweep and not self._marked:  # one run has nothing to be compared with
            shown = set(self._cursor.items)
            runs = [x for x in self._statuses if x.id in shown]
        if runs:
            self._session.push(StatisticsScreen(self._session, runs))

    def draw(self, width: int, height: int) -> Block:
        above = [self._title(width)]
        if height >= 12:
            readings = self._session.readings
            above += indented(machine_summary(readings, width)) if readings else [[]]
        rest = height - len(above)
        if not self._has_read:
            return above
        if (name := self._cursor.item) is None:
            return above + notice(self._why_empty(), width, rest)
        below = self._detail(name, width) if rest >= 10 else []
        if self._overlaid is not None and rest >= 14:
            room = max(rest // 2, rest - len(self._cursor.items) - 2)
            below = indented(self._overlaid.preview(width - 2, room))
        elif self._leaderboard is not None and rest >= 16:
            runs = [self._entry(each).status for each in self._cursor.items]
            room = max(rest // 2, rest - len(runs) - 3) - 1
            below = [*below[:1], *indented(self._leaderboard.draw(runs, name, width - 2, room))]
        return [*above, *sized(self._table(width, rest - len(below)), rest - len(below)), *below]

    def _selection(self) -> Selection:
        entries, name = self._entries, self._cursor.item
        marked = [entries[each].status for each in self._marked]
        if fold := self._folds.get(name or ""):
            return Selection(None, marked or fold.members, sweep=fold.members[0].sweep)
        return Selection(entries[name].status if name else None, marked)

    def _entry(self, name: str) -> Entry:
        return self._folds[name].entry if name in self._folds else self._entries[name]

    def _runs_in(self, rows: Sequence[str]) -> list[str]:
        members = {name: [run.id for run in fold.members] for name, fold in self._folds.items()}
        return [name for row in rows for name in members.get(row, [row])]

    def _is_marked(self, row: str) -> bool:
        return bool(self._marked) and set(self._runs_in([row])) <= set(self._marked)

    def _open(self, status: Status, tab: str = "overview") -> None:
        from marltui.tui.screens.run import RunScreen

        self._session.push(RunScreen(self._session, Run(status.path), status, tab))

    def _filter(self, query: str) -> None:
        self._query = query
        self._arrange()
        self._session.wake()  # it may need the runs' settings

    def _mark(self, names: list[str]) -> None:
        if names != self._marked:
            from marltui.tui.run_overlay import OverlaidRuns

            self._marked = names
            marked = self._selection().marked if len(names) > 1 else ()
            self._overlaid = OverlaidRuns(marked) if marked else None

    def _arrange(self, keep: str | None = None) -> None:
        """`keep` stays in spite of the filter, or the cursor would slide to another run."""
        order, words = listing.ORDERS[self._order.item or ""], words_of(self._query)
        entries = list(self._entries.values())
        if words:
            entries = [
                x
                for x in entries
                if x.status.id == keep
                or run_matches(x.status, self._details.settings.get(x.status.id, {}), words)
            ]
        elif self._folds:  # a filter looks inside the sweeps
            entries = [x for x in entries if x.status.sweep is None]
            entries += [fold.entry for fold in self._folds.values()]
        here = self._session.readings
        later = 1 if self._sweep else -1  # a sweep's runs stay in the order of their numbers
        entries.sort(key=lambda x: (order(x.status, x.gpu_memory(here)), later * x.status.created))
        statuses = [x.status for x in (entries[::-1] if self._reversed else entries)]
        self._cursor.follow(with_trials_under_their_runs(statuses))

    def _title(self, width: int) -> Line:
        parts: list[Line] = []
        if self._has_read:
            parts.append([(f"{self._live} of {len(self._entries)} runs live", "")])
        if urgent := self._urgent:
            parts.append([(f"{urgent} need{'s' * (urgent == 1)} attention", "bad bold")])
        if self._marked:
            parts.append([(f"{len(self._marked)} marked", "accent")])
        if self._query:
            parts.append([(f"/{self._query} shows {len(self._cursor.items)}", "warn")])
        if self._queued:
            parts.append([(f"{self._queued} queued", "")])
        title = [(f" {self._sweep or 'marltui'}  ", "bold"), *joined(parts, " · ")]
        order = f" by {self._order.item}{', reversed' if self._reversed else ''} "
        return banner(title, [(order, "muted")] if width >= 60 else [], width)

    def _table(self, width: int, height: int) -> Block:
        cursor, here = self._cursor, self._session.readings
        shown = [self._entry(cursor.items[at]) for at in cursor.window(height - 1)]
        hosts = len({entry.status.host for entry in shown}) > 1
        swept = listing.differences(self._statuses) if self._sweep else {}
        rows = [listing.row(x.status, x.gpu_memory(here), width, hosts, swept) for x in shown]
        columns = listing.columns(width, bool(self._sweep), any(x.status.score for x in shown))
        gutter = [self._gutter(entry.status) for entry in shown]
        return pointed_table(columns, rows, cursor.row, width, gutter)

    def _gutter(self, status: Status) -> tuple[str, str]:
        if self._is_marked(status.id):
            return "*", "accent bold"
        return ("!", "bad bold") if needs_attention(status) else (" ", "")

    def _detail(self, name: str, width: int) -> Block:
        status = self._entry(name).status
        place = f"{self._cursor.index + 1} of {len(self._cursor.items)}"
        opens = [(f"{status.activity}; Enter opens", "warn")]
        hint = opens if name in self._folds else advice_line(status)
        return listing.detail(status, self._details.sizes.get(name), hint, place, width)

    def _why_empty(self) -> str:
        if self._entries:
            return f"No run matches {self._query}. Esc drops the filter."
        if self._sweep is not None:
            return f"The runs of {self._sweep} have been removed."
        return f"No runs yet in {home()}.\nn starts one here, and so does: marltui launch"
