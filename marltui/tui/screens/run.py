"""One run, in tabs."""

from collections.abc import Sequence
from functools import partial

from marltui import formatting
from marltui.runs.control.status import Status
from marltui.runs.run import Run
from marltui.runs.state.records import State
from marltui.tui.actions import RunActions, Selection
from marltui.tui.controls import Cursor
from marltui.tui.dialogs.base import FilterPrompt
from marltui.tui.draw import marks
from marltui.tui.draw.run import advice_line, alarms, labels_of, share_done
from marltui.tui.draw.text import Block, Line, banner, indented, joined, width_of, wrap
from marltui.tui.feeds.run import RunFeed, Snapshot
from marltui.tui.feeds.runs import Entry, is_elsewhere
from marltui.tui.session import Session
from marltui.tui.tabs.agents import AgentsTab
from marltui.tui.tabs.base import Shown, Tab
from marltui.tui.tabs.checkpoints import CheckpointsTab
from marltui.tui.tabs.health import HealthTab
from marltui.tui.tabs.metrics import MetricsTab
from marltui.tui.tabs.overview import OverviewTab
from marltui.tui.tabs.system import SystemTab
from marltui.tui.tabs.texts import ConfigTab, EventsTab, LogTab
from marltui.tui.threads import in_thread, or_why_not
from marltui.tui.views import Choice, Screen

_SHORT_NAMES = {"checkpoints": "ckpts"}


class RunScreen(Screen):
    def __init__(
        self, session: Session, run: Run, status: Status | None = None, tab: str = "overview"
    ) -> None:
        """`status` is shown until the first read."""
        self._session, self._run, self._feed = session, run, RunFeed(run)
        self._known = status is not None
        blank = Status(id=run.id, path=run.path, state=State.STARTING)
        self._shown = shown = Shown(Snapshot(Entry(status or blank)))
        shown.groups.follow(list(shown.status.groups))
        self._metrics, self._checkpoints = MetricsTab(shown), CheckpointsTab(shown)
        self._tabs: dict[str, Tab] = {
            "overview": OverviewTab(shown),
            "agents": AgentsTab(shown),
            "events": EventsTab(shown),
            "log": LogTab(shown),
            "config": ConfigTab(shown),
            "metrics": self._metrics,
            "health": HealthTab(shown),
            "system": SystemTab(shown),
            "checkpoints": self._checkpoints,
        }
        self._names = Cursor(list(self._tabs))
        self._names.select(tab)
        self._actions = RunActions(session, self._selection, self._leave_if_gone)

    @property
    def tab(self) -> Tab:
        return self._tabs[self._names.item or ""]

    @property
    def handlers(self) -> Sequence[object]:
        return [*self.tab.handlers, self, self._actions]

    @property
    def hints(self) -> Sequence[str]:
        return self.tab.hints

    @property
    def footer_words(self) -> dict[str, str]:
        return self._actions.footer_words | ({} if self._fixes else {"try": ""})

    @property
    def _fixes(self) -> list[list[str]]:
        """The overrides of each fix that a trial can try out, the selected group's first."""
        shown = self._shown
        findings = sorted(shown.status.findings, key=lambda x: x.group != shown.groups.item)
        return [finding.change for finding in findings if finding.change]

    @property
    def back_word(self) -> str:
        return "back" if self._names.index else super().back_word

    @property
    def note(self) -> str:
        return self.tab.note

    @property
    def lacks_data(self) -> bool:
        snapshot = self._shown.snapshot
        return snapshot.history.lacks_data or not snapshot.topics.issuperset(self.tab.topics)

    @property
    def places(self) -> list[Choice]:
        metrics = [Choice(x, "metric", partial(self._chart, x)) for x in self._shown.history.keys]
        return [*self._actions.forms, *metrics]

    async def refresh(self) -> bool:
        shown, earlier = self._shown, self._shown.snapshot
        shown.snapshot, self._known = await in_thread(self._feed.poll, self.tab.topics), True
        shown.groups.follow(list(shown.status.groups))
        self._metrics.filter(self._metrics.query or "")  # so that it lists any new keys
        self.poll_seconds = 1.0 if shown.status.state.ended else Screen.poll_seconds
        return shown.snapshot != earlier

    def do_tab(self, name: str) -> None:
        self._names.select(name)
        self._shown.charts.maximised = False

    def do_panel(self, step: int) -> None:
        self._names.cycle(step)

    def do_group(self, step: int) -> None:
        self._shown.groups.cycle(step)

    def do_filter(self) -> None:
        if self.tab.query is None:
            self.do_tab("metrics")
        self._session.dialog = FilterPrompt(self._session, self.tab.query or "", self.tab.filter)

    def do_escape(self) -> None:
        charts = self._shown.charts
        if charts in self.tab.handlers and charts.step_back():
            return
        if self.tab.query:
            self.tab.filter("")
        else:
            self._session.pop()

    def do_back(self) -> None:
        if self._names.index:
            self.do_tab("overview")
        else:
            self._session.do_back()

    def do_watch(self) -> None:
        from marltui.tui.screens.player import PlayerScreen  # Pillow is needed nowhere else

        if not self._shown.status.external or self._actions.one_run():
            player = partial(PlayerScreen, self._session, self._run, self._selection().checkpoint)
            self._actions.once_trusted([self._shown.status], lambda: self._session.push(player()))

    def do_try(self) -> None:
        if not self._fixes:
            self._session.tell("refused", "No finding has a fix to try. s and e offer trials too.")
        elif (run := self._actions.one_run()) is not None:
            self._actions.try_out(run, self._fixes[0])

    def do_pin(self) -> None:
        if (key := self._metrics.selected) is None or self.tab is not self._metrics:
            self._session.tell("refused", "pin: select a metric in tab 6 first.")
            return

        def pin() -> str:
            pinned = self._run.labels().pinned
            others = [each for each in pinned if each != key]
            self._run.change_labels(pinned=others if key in pinned else [*others, key])
            return f"{key} is {'off' if key in pinned else 'on'} the overview"

        self._actions.sender.perform(f"pin {key}", pin)

    def do_evaluate(self) -> None:
        evaluate = partial(self._session.start, self._evaluate, self._selection().checkpoint)
        self.do_tab("checkpoints")
        self._actions.once_trusted([self._shown.status], evaluate)

    def draw(self, width: int, height: int) -> Block:
        shown = self._shown
        if not self._known:
            return [banner([(f" {self._run.id}", "bold")], [], width)]
        shown.readings = shown.snapshot.entry.readings(self._session.readings)
        shown.charts.aim([shown.history], live=not shown.status.state.ended)
        header = self._header(width, height)
        body = self.tab.draw(width - 2, max(height - len(header) - 1, 1))
        return [*header, self._tab_row(width), *indented(body)]

    def _selection(self) -> Selection:
        at = self._checkpoints.cursor.item if self.tab is self._checkpoints else None
        run = self._shown.status if self._known else None
        return Selection(run, group=self._shown.groups.item, checkpoint=at)

    def _leave_if_gone(self) -> None:
        """Go back to the list once the run has been deleted or renamed."""
        if self._session.screen is self and not self._run.path.exists():
            self._session.pop()

    def _chart(self, key: str) -> None:
        self.do_tab("metrics")
        self._metrics.select(key)
        self._shown.charts.maximised = True

    async def _evaluate(self, at: str | None) -> None:
        from marltui.client.jobs import score

        scores, tell = self._checkpoints.scores, self._session.tell
        saved = await or_why_not(self._run.checkpoints.find, at)
        if isinstance(saved, str) or None in scores.values():
            tell("refused", saved if isinstance(saved, str) else "An evaluation is under way.")
            return
        scores[at := saved.id] = None
        tell("pending", f"evaluate, of {at}")
        if isinstance(result := await or_why_not(score, self._run, at, None, 0), str):
            del scores[at]
            tell("refused", result)
            return
        scores[at] = returns = {name: group["return"] for name, group in result["groups"].items()}
        listed = ", ".join(f"{name} {formatting.number(x)}" for name, x in returns.items())
        tell("scored", f"{at} over {formatting.counted(result['episodes'], 'episode')}: {listed}")

    def _header(self, width: int, height: int) -> Block:
        status = self._shown.status
        device = status.machine.train_devices if status.machine else ""
        host = f"on {status.host}" if is_elsewhere(status) else ""
        compiled = {True: "compiled", False: "not compiled", None: ""}[status.simulator.compiled]
        compiled = compiled if status.task.startswith("vmas/") else ""
        parts = status.algorithm, status.task, device, host, *labels_of(status)
        about = " · ".join(filter(None, (*parts, compiled)))
        state, role = marks.state_label(status.state)
        title = [(f" {status.id}  ", "bold"), (state, f"{role} bold"), (f"  {about}", "muted")]
        words = joined([[(status.progress_text, "")], advice_line(status)])
        cells = min(width // 5, width - width_of(words) - 4)
        meter = [*marks.bar(share_done(status), cells, "good"), ("  ", "")] if cells >= 5 else []
        lines = [title, [(" ", ""), *meter, *words]][: 2 if height >= 10 else 1]
        error = wrap(status.error, width - 1, "bad", [(" ", "")]) if status.error else []
        return [banner(x, [], width) for x in lines] + error[: max(height // 6, 1)]

    def _tab_row(self, width: int) -> Line:
        def row(names: dict[str, str], gap: str) -> Line:
            labels = (
                self._label(n, name, names.get(name, name)) for n, name in enumerate(self._tabs)
            )
            return [(" ", ""), *joined(labels, gap)]

        numbers = {name: "" for name in self._tabs if name != self._names.item}
        layouts = (row({}, "  "), row({}, " "), row(_SHORT_NAMES, " "), row(numbers, " "))
        return next((line for line in layouts if width_of(line) <= width), layouts[-1])

    def _label(self, position: int, name: str, text: str) -> Line:
        current = name == self._names.item
        alarmed = name == "health" and alarms(self._shown.status)
        role = "bold underline" if current else "warn" if alarmed else "muted"
        space = "!" if alarmed else " " if text else ""
        return [(str(position + 1), "accent"), (space, "warn"), (text, role)]
