"""What every tab has: the run's latest snapshot, the selected group, and the charts' settings."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from marltui.hardware.readings import Readings
from marltui.runs.control.status import Status
from marltui.runs.state.records import State
from marltui.tui.charts import Charts
from marltui.tui.controls import Cursor
from marltui.tui.draw.text import Block, notice
from marltui.tui.draw.theme import group_role
from marltui.tui.feeds.history import History
from marltui.tui.feeds.run import Snapshot, Topic

_WITHOUT_ITERATIONS = {
    State.QUEUED: "This run waits for its turn. K cancels it.",
    State.STARTING: "Loading torch, then building the env and the networks. l shows the log.",
    State.RUNNING: "Waiting for the first iteration.",
    State.PAUSED: "Paused before its first iteration ended. p resumes.",
}


@dataclass
class Shown:
    """The run, as its tabs share it."""

    snapshot: Snapshot
    readings: Readings | None = None
    """The readings of the run's host, or of this host once the run has ended."""
    groups: Cursor = field(default_factory=Cursor)
    charts: Charts = field(default_factory=Charts)

    @property
    def status(self) -> Status:
        return self.snapshot.status

    @property
    def history(self) -> History:
        return self.snapshot.history

    def role_of(self, group: str | None) -> str:
        names = list(self.status.groups)
        return group_role(names.index(group)) if group in names else "text"

    def waiting(self, width: int, height: int) -> Block | None:
        """A notice that says why there is nothing to chart, or None if there is something."""
        if len(self.history.iterations) and (self.status.groups or self.status.external):
            return None
        if self.status.iteration:
            return [[]]  # the history is being read
        if self.status.external:
            words = "No metrics yet: those take marltui_track. l shows the log."
            return notice(words, width, height)
        held = self.status.error if self.status.state is State.PAUSED else None
        reason = held or _WITHOUT_ITERATIONS.get(self.status.state)
        return notice(reason or "No iteration finished. l shows the log.", width, height)


class Tab(ABC):
    handlers: Sequence[object] = ()
    """The objects that take keys in this tab, innermost first."""
    hints: Sequence[str] = ()
    topics: Sequence[Topic] = ()
    query: str | None = None
    """What `/` has filtered by. None for a tab without a filter."""
    note = ""

    def __init__(self, run: Shown) -> None:
        self.run = run

    def filter(self, query: str) -> None:
        self.query = query

    @abstractmethod
    def draw(self, width: int, height: int) -> Block: ...
