"""Everything that the dashboard reads. It is called on a thread, so the disk never blocks a key."""

import socket
from dataclasses import dataclass

import yaml

from marltui.errors import MarltuiError, one_line
from marltui.hardware.gpus import GpuMemory, read_gpus
from marltui.hardware.host import HostMemory, read_host
from marltui.runs.events import Event
from marltui.runs.files import LineTail, size_of
from marltui.runs.home import all_runs
from marltui.runs.mailbox import Letter
from marltui.runs.metrics import MetricReader, Series
from marltui.runs.run import Run
from marltui.runs.status import Status

_SHOWN_METRICS = ("return/", "eval_return/", "loss/", "grad_norm/", "snd/", "memory/")
_LOG_BYTES_SHOWN = 200_000


@dataclass(frozen=True)
class Readings:
    host: HostMemory
    gpus: list[GpuMemory]


@dataclass(frozen=True)
class Snapshot:
    status: Status
    series: dict[str, Series]
    events: list[Event]
    pending: list[Letter]
    log: list[str]
    config: str
    readings: Readings | None
    """None for a run on another host, of which this machine's memory says nothing."""

    def latest(self, key: str) -> float | None:
        return float(self.series[key]["value"][-1]) if key in self.series else None


def read_machine(pid: int | None = None) -> Readings:
    return Readings(read_host(pid), read_gpus(pid))


def read_all_runs() -> tuple[list[Status], Readings]:
    statuses = [run.status() for run in all_runs()]
    return sorted(statuses, key=lambda status: -status.created), read_machine()


class RunFeed:
    """What hasn't changed is the same object from one snapshot to the next."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._start_over(created=None)

    def _start_over(self, created: float | None) -> None:
        run, self._created = self._run, created
        self._metrics = MetricReader(run.metrics_path, lambda key: key.startswith(_SHOWN_METRICS))
        self._event_tail = run.events.tail()
        self._log_tail = LineTail(run.log_path, max(size_of(run.log_path) - _LOG_BYTES_SHOWN, 0))
        self._series: dict[str, Series] = {}
        self._events: list[Event] = []
        self._log: list[str] = []
        self._config = ""

    def poll(self) -> Snapshot:
        status = self._run.status()
        if status.created != self._created:  # a new run may have taken a removed one's name
            self._start_over(status.created)
        try:
            pending = self._read_files(status)
        except (MarltuiError, OSError) as error:
            pending = []
            status = status.model_copy(update={"error": status.error or one_line(error)})
        elsewhere = not status.state.ended and status.host != socket.gethostname()
        readings = None if elsewhere else read_machine(status.pid)
        return Snapshot(
            status, self._series, self._events, pending, self._log, self._config, readings
        )

    def _read_files(self, status: Status) -> list[Letter]:
        pending = [] if status.state.ended else self._run.mailbox.pending()
        if events := self._event_tail.read():
            self._events = self._events + events
        if lines := self._log_tail.read(finished=status.state.ended):
            self._log = (self._log + lines)[-2000:]
        if self._metrics.has_news():
            self._series = self._metrics.read()
        if not self._config or events:
            self._config = yaml.safe_dump(self._run.config(), sort_keys=False)
        answered = {event.command_id for event in events}
        return [letter for letter in pending if letter.id not in answered]
