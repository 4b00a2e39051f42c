"""The status of every run. One that has ended is read again only if it has been touched.

NumPy, NVML and psutil are imported only for a run that needs them, as the first screen waits here.
"""

from __future__ import annotations

import socket
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

from marltui.errors import MarltuiError
from marltui.runs.control.status import Status
from marltui.runs.home import folder_names, home
from marltui.runs.run import LABELS, Run
from marltui.runs.state.records import MANIFEST
from marltui.runs.storage.files import stamp_of

if TYPE_CHECKING:
    from marltui.hardware.readings import Readings

ENDED_RUNS_A_POLL = 50


class Entry(NamedTuple):
    status: Status
    recorded: Readings | None = None
    """The readings of the run's host, if it is live on another one."""
    reserved: float | None = None
    """The run's GPU memory by torch's own count, from the second read on."""

    def readings(self, here: Readings | None) -> Readings | None:
        return self.recorded if is_elsewhere(self.status) else here

    def gpu_memory(self, here: Readings | None) -> float | None:
        """Where NVML can't say what a process holds, torch's count stands in."""
        readings = self.readings(here)
        return (readings and readings.held_by(self.status)) or self.reserved


def is_elsewhere(status: Status) -> bool:
    return not status.state.ended and status.host != socket.gethostname()


def read_entry(run: Run, earlier: Entry | None = None) -> Entry:
    status = run.status()
    recorded = _recorded(run) if is_elsewhere(status) else None
    if earlier is None or status.state.ended or not (status.machine and status.machine.gpu_uuid):
        return Entry(status, recorded)
    if earlier.reserved and earlier.status.iteration == status.iteration:
        return Entry(status, recorded, earlier.reserved)
    return Entry(status, recorded, _reserved(run))


def _recorded(run: Run) -> Readings | None:
    from marltui.hardware.readings import recorded_readings

    return recorded_readings(run.path)


def _reserved(run: Run) -> float | None:
    from marltui.runs.history.metrics import MetricReader

    try:
        return MetricReader(run.metrics_path).latest("memory/gpu_reserved")
    except (MarltuiError, OSError):
        return None


class RunsFeed:
    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}
        self._settled: dict[str, object] = {}
        """The stamp of each ended run, in the order in which they were last looked at."""
        self._lock = Lock()

    def poll(self, watched: Collection[str] = ()) -> dict[str, Entry]:
        """Read every live run. Of the ended ones, check the `watched` and some others in turn."""
        with self._lock:
            root, entries, settled = str(home()), {}, self._settled
            due = {*islice(settled, ENDED_RUNS_A_POLL), *watched}
            for name in folder_names():
                entry = self._entries.get(name)
                if entry is None or name not in settled or name in due:
                    entry = self._look(name, f"{root}/{name}", entry)
                if entry is not None:
                    entries[name] = entry
            for name in settled.keys() - entries.keys():
                del settled[name]
            self._entries = entries
            return entries

    def _look(self, name: str, folder: str, entry: Entry | None) -> Entry | None:
        stamp = stamp_of(f"{folder}/supervisor.json"), stamp_of(f"{folder}/{LABELS}")
        if stamp != self._settled.pop(name, None):
            if stamp[0] is None or stamp_of(f"{folder}/{MANIFEST}") is None:
                return None
            entry = read_entry(Run(Path(folder)), entry)
        if entry is not None and entry.status.state.ended and entry.status.created:
            self._settled[name] = stamp
        return entry
