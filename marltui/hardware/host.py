"""Host memory and processors."""

import os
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
    """That of a process and of all that it has started."""
    return sum(resident_memory(each) or 0 for each in family_of(pid))


def family_of(pid: int) -> list[int]:
    try:
        return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
    except psutil.Error:
        return []


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # not on macOS
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
