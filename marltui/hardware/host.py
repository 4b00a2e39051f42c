"""The host's memory, and what a process and its descendants use."""

from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class HostMemory:
    used: int
    total: int
    process: int | None


def read_host(pid: int | None = None) -> HostMemory:
    memory = psutil.virtual_memory()
    process = None if pid is None else resident_memory(pid)
    return HostMemory(memory.total - memory.available, memory.total, process)


def resident_memory(pid: int) -> int | None:
    try:
        return int(psutil.Process(pid).memory_info().rss)
    except psutil.Error:
        return None


def family_memory(pid: int) -> int:
    """The resident memory of a process and of all that it has started."""
    return sum(resident_memory(each) or 0 for each in family_of(pid))


def family_cpu_seconds(pid: int) -> float:
    seconds = 0.0
    for each in family_of(pid):
        with suppress(psutil.Error):
            seconds += sum(psutil.Process(each).cpu_times()[:4])  # with children that have ended
    return seconds


def family_of(pid: int) -> list[int]:
    try:
        return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
    except psutil.Error:
        return []
