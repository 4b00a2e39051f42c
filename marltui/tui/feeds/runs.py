"""The status of every run. One that has ended is read again only if it has been touched.

NumPy, NVML and psutil are imported only for a run that needs them, as the first screen waits here.
"""

from __future__ import annotations

import os
import socket
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

from marltui.errors import MarltuiError
from marltui.runs.home import folder_names, home
from marltui.runs.run import MANIFEST, Run
from marltui.runs.status import Status

if TYPE_CHECKING:
    from marltui.hardware.readings import Readings


class Entry(NamedTuple):
    status: Status
    recorded: Readings | None = None
    """Its host's, if it is live on another."""
    reserved: float | None = None
    """Its GPU memory by torch's own count, from the second read on."""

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
    from marltui.runs.metrics import MetricReader

    try:
        return MetricReader(run.metrics_path).latest("memory/gpu_reserved")
    except (MarltuiError, OSError):
        return None


class RunsFeed:
    def __init__(self) -> None:
        self._known: dict[str, tuple[object, Entry]] = {}
        self._lock = Lock()

    def poll(self) -> dict[str, Entry]:
        with self._lock:
            root, known, self._known = str(home()), self._known, {}
            for name in folder_names():
                stamp, entry = known.get(name, (None, None))
                if (now := stamp_of(f"{root}/{name}/supervisor.json")) is None:
                    continue
                settled = entry and entry.status.state.ended and entry.status.created
                if not (settled and now == stamp):
                    run = Run(Path(root, name))
                    entry = read_entry(run, entry) if stamp_of(run.path / MANIFEST) else None
                if entry is not None:
                    self._known[name] = now, entry
            return {name: entry for name, (_, entry) in self._known.items()}


def stamp_of(path: str | Path) -> tuple[int, int] | None:
    """Differs once the file has been replaced. None if there is none."""
    try:
        stat = os.stat(path)  # noqa: PTH116 (making a Path would take longer than the call)
    except OSError:
        return None
    return stat.st_ino, stat.st_mtime_ns
