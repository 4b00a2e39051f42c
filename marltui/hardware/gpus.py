"""GPU memory and use, from NVML. Any one reading may be withheld, as on WSL and under MIG."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import pynvml


@dataclass(frozen=True)
class GpuMemory:
    index: int
    uuid: str | None
    """NVML doesn't number GPUs as CUDA does, so this is what identifies one."""
    name: str
    used: int | None
    total: int | None
    process: int | None
    """What the asked process holds. Unknown in a container, where NVML reports the host's pids."""
    processes: dict[int, int | None] = field(default_factory=dict)
    """What each pid holds."""
    busy: float | None = None
    """The share of the last moment in which a kernel ran."""
    celsius: int | None = None
    exclusive: bool = False
    """Whether the GPU takes only one process at a time."""


def read_gpus(pid: int | None = None) -> list[GpuMemory]:
    """Every GPU, with what the given process holds on it. Empty without an NVIDIA driver."""
    if not _driver_loaded():
        return []
    count = _ask(pynvml.nvmlDeviceGetCount) or 0
    handles = [_ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count)]
    return [_read(index, handle, pid) for index, handle in enumerate(handles) if handle is not None]


def _read(index: int, handle: Any, pid: int | None) -> GpuMemory:
    memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    processes = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or []
    held = {each.pid: each.usedGpuMemory for each in processes}
    rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, handle)
    return GpuMemory(
        index=index,
        uuid=_ask(pynvml.nvmlDeviceGetUUID, handle),
        name=_ask(pynvml.nvmlDeviceGetName, handle) or "",
        used=None if memory is None else memory.used,
        total=None if memory is None else memory.total,
        process=held.get(pid),
        processes=held,
        busy=None if rates is None else rates.gpu / 100,
        celsius=_celsius(handle),
        exclusive=bool(_ask(pynvml.nvmlDeviceGetComputeMode, handle)),
    )


def _celsius(handle: Any) -> int | None:
    """The older call is announced for removal, and an older driver lacks the newer."""
    calls = (getattr(pynvml, f"nvmlDeviceGetTemperature{end}", None) for end in ("", "V"))
    readings = (_ask(call, handle, pynvml.NVML_TEMPERATURE_GPU) for call in calls if call)
    return next((reading for reading in readings if reading is not None), None)


@cache
def _driver_loaded() -> bool:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return False
    return True


def _ask(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except (pynvml.NVMLError, UnicodeDecodeError):
        return None
