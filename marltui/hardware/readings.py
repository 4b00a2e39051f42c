"""All that the dashboard shows of a machine, in a form that can be left in a run folder."""

import shutil
import socket
import time
from pathlib import Path

import psutil

from marltui.hardware.gpus import GpuMemory, read_gpus
from marltui.hardware.host import HostMemory, read_host
from marltui.runs.control.status import Status
from marltui.runs.storage.files import DamagedFileError, Record, read_record

READINGS = "readings.json"


class Readings(Record):
    host_name: str
    time: float
    memory: HostMemory
    gpus: list[GpuMemory]
    cores: int
    busy: float | None
    """The share of all cores' time since the reading before."""
    disk_used: int | None
    disk_total: int | None

    def gpus_of(self, status: Status) -> list[GpuMemory]:
        if status.external:  # whichever it has chosen
            return [gpu for gpu in self.gpus if gpu.processes.keys() & _pids(status)]
        machine = status.machine
        uuids = {machine.gpu_uuid, *machine.gpu_uuids.values()} - {None} if machine else set()
        return [gpu for gpu in self.gpus if gpu.uuid in uuids]

    def held_by(self, status: Status, only: GpuMemory | None = None) -> int | None:
        """The bytes that a run holds on its own GPUs. On others its pid may be a stranger's."""
        own = [gpu for gpu in self.gpus_of(status) if only in (None, gpu)]
        held = [x for gpu in own for pid in _pids(status) if (x := gpu.processes.get(pid))]
        return sum(held) if held else None


def _pids(status: Status) -> list[int]:
    return [status.pid, *(status.external.pids if status.external else ())] if status.pid else []


class Sensor:
    def __init__(self, folder: Path) -> None:
        """The sensor reads the disk that holds `folder`."""
        self._folder = folder
        self._times: tuple[float, float] | None = None

    def read(self, pid: int | None = None) -> Readings:
        used, total = self._disk()
        return Readings(
            host_name=socket.gethostname(),
            time=time.time(),
            memory=read_host(pid),
            gpus=read_gpus(pid),
            cores=psutil.cpu_count() or 1,
            busy=self._busy(),
            disk_used=used,
            disk_total=total,
        )

    def _busy(self) -> float | None:
        # `psutil.cpu_percent` keeps its last reading by thread, and each call here has a new one.
        times = psutil.cpu_times()
        resting = times.idle + getattr(times, "iowait", 0.0)
        earlier, self._times = self._times, (resting, sum(times))
        if earlier is None or sum(times) <= earlier[1]:
            return None
        return min(max(1 - (resting - earlier[0]) / (sum(times) - earlier[1]), 0.0), 1.0)

    def _disk(self) -> tuple[int | None, int | None]:
        try:
            usage = shutil.disk_usage(self._folder)
        except OSError:
            return None, None
        return usage.total - usage.free, usage.total  # what is kept for root counts as used


def recorded_readings(run_folder: Path) -> Readings | None:
    """What the run's supervisor last saw."""
    try:
        return read_record(run_folder / READINGS, Readings)
    except (DamagedFileError, OSError):
        return None
