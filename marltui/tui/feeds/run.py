"""One run's files. What hasn't changed is the same object from one snapshot to the next."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any, Literal

from marltui.config.dotted import flattened
from marltui.errors import MarltuiError, one_line
from marltui.runs.control.mailbox import CommandRequest
from marltui.runs.control.status import Status
from marltui.runs.history.events import Event
from marltui.runs.run import Run
from marltui.runs.state.checkpoints import SavedCheckpoint
from marltui.runs.storage.files import LineTail, size_of, stamp_of
from marltui.tui.feeds.history import History, HistoryFeed
from marltui.tui.feeds.runs import Entry, RunsFeed, read_entry

Topic = Literal["log", "config", "checkpoints", "neighbours"]
"""What is read only while a tab shows it."""

LOG_BYTES_KEPT, LOG_LINES_KEPT = 2_000_000, 20_000


@dataclass(frozen=True)
class Snapshot:
    entry: Entry
    history: History = field(default_factory=History)
    events: Sequence[Event] = ()
    pending: Sequence[CommandRequest] = ()
    topics: frozenset[Topic] = frozenset()
    log: Sequence[str] = ()
    config: Mapping[str, Any] = field(default_factory=dict)
    launch_config: Mapping[str, Any] = field(default_factory=dict)
    checkpoints: Sequence[SavedCheckpoint] = ()
    neighbours: Sequence[Entry] = ()
    """The live runs, this one among them."""

    @property
    def status(self) -> Status:
        return self.entry.status

    @property
    def happenings(self) -> list[Event | CommandRequest]:
        """The events, then the commands of any viewer that still wait for an answer."""
        return [*self.events, *self.pending]

    def marks(self, group: str | None = None) -> list[tuple[History, int]]:
        """The iterations at which the run was changed, or changed in a way that affects `group`."""
        return [
            (self.history, change.iteration)
            for change in self.status.changes
            if group is None or getattr(change.command, "group", None) in (None, group)
        ]


class RunFeed:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._lock = Lock()
        self._snapshot: Snapshot | None = None
        self._all_runs = RunsFeed()

    def poll(self, topics: Collection[Topic] = ()) -> Snapshot:
        """A file that can't be read gives the status an error, and the rest is still read."""
        with self._lock:
            snapshot = self._snapshot
            entry = read_entry(self._run, snapshot.entry if snapshot else None)
            # A new run may have taken a removed one's name.
            if snapshot is None or snapshot.status.created != entry.status.created:
                snapshot = Snapshot(entry)
                self._start_over()
            snapshot = replace(snapshot, entry=entry, topics=frozenset(topics))
            for extend in (self._with_events, self._with_history, self._with_topics):
                try:
                    snapshot = extend(snapshot)
                except (MarltuiError, OSError) as error:
                    self._stamps.clear()  # or the error would go at the next poll
                    failed = {"error": entry.status.error or one_line(error)}
                    status = entry.status.model_copy(update=failed)
                    snapshot = replace(snapshot, entry=entry._replace(status=status))
            self._snapshot = snapshot
            return snapshot

    def _start_over(self) -> None:
        run = self._run
        self._history, self._events = HistoryFeed(run.metrics_path), run.events.tail()
        self._log: LineTail | None = None
        self._stamps: dict[str, object] = {}

    def _with_history(self, snapshot: Snapshot) -> Snapshot:
        return replace(snapshot, history=self._history.poll())

    def _with_events(self, earlier: Snapshot) -> Snapshot:
        pending = [] if earlier.status.state.ended else self._run.mailbox.pending()
        events = self._events.read()
        answered = {event.command_id for event in events}
        return replace(
            earlier,
            events=[*earlier.events, *events] if events else earlier.events,
            pending=[request for request in pending if request.id not in answered],
        )

    def _with_topics(self, snapshot: Snapshot) -> Snapshot:
        run, topics = self._run, snapshot.topics
        news: dict[str, Any] = {}
        if "log" in topics:
            self._log = self._log or LineTail(run.log_path)
            self._log.skip_to(size_of(run.log_path) - LOG_BYTES_KEPT)
            if lines := self._log.read(finished=snapshot.status.state.ended):
                news["log"] = [*snapshot.log, *lines][-LOG_LINES_KEPT:]
        if "config" in topics and self._touched("config.yaml"):
            news["config"] = news["launch_config"] = flattened(run.config())
            if stamp_of(run.path / "launch.yaml"):
                news["launch_config"] = flattened(run.launch_config())
        saved_at = snapshot.status.saved_iteration
        if "checkpoints" in topics and self._touched("checkpoints", saved_at):
            news["checkpoints"] = run.checkpoints.saved()
        if "neighbours" in topics:
            entries = self._all_runs.poll() | {run.id: snapshot.entry}
            news["neighbours"] = [each for each in entries.values() if not each.status.state.ended]
        return replace(snapshot, **news)

    def _touched(self, name: str, also: object = None) -> bool:
        """NFS may show a folder's time late, so `also` is another sign of a change."""
        earlier = self._stamps.get(name)
        self._stamps[name] = stamp_of(self._run.path / name), also
        return self._stamps[name] != earlier
