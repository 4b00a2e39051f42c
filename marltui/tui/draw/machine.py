"""A machine's memory, in a few lines."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from marltui import formatting
from marltui.tui.draw import marks
from marltui.tui.draw.text import Block, Line, joined, width_of

if TYPE_CHECKING:
    from marltui.hardware.gpus import GpuMemory
    from marltui.hardware.readings import Readings


def machine_summary(readings: Readings, width: int) -> Block:
    """The memory of every GPU and of the host. Several GPUs share lines."""
    if len(readings.gpus) <= 1:
        return machine_lines(readings, readings.gpus)
    cells = [_small_meter(f"GPU {gpu.index}", gpu.used, gpu.total) for gpu in readings.gpus]
    cells.append(_small_meter("Host", readings.memory.used, readings.memory.total))
    across = max(width // (max(map(width_of, cells)) + 2), 1)
    return [joined(cells[n : n + across]) for n in range(0, len(cells), across)]


def machine_lines(
    readings: Readings,
    gpus: Sequence[GpuMemory],
    on_gpus: Sequence[float | None] = (),
    on_host: float | None = None,
) -> Block:
    """A line for each of `gpus` and for the host. `on_gpus` and `on_host` are one run's bytes."""

    def line(name: str, used: int | None, total: int | None, own: float | None) -> Line:
        share = "" if own is None else f", this run {formatting.memory(own)}"
        return [(f"{name:<6}", "muted"), *marks.meter(used, total), (share, "")]

    lines = [
        [*line(f"GPU {gpu.index}", gpu.used, gpu.total, on_gpu), (f"  {gpu_note(gpu)}", "muted")]
        for gpu, on_gpu in zip_longest(gpus, on_gpus)
    ]
    note = "" if readings.gpus else "  No GPU on this machine"
    host = line("Host", readings.memory.used, readings.memory.total, on_host)
    return [*lines, [*host, (note, "muted")]]


def gpu_note(gpu: GpuMemory) -> str:
    busy = "" if gpu.busy is None else f"{gpu.busy:.0%} busy"
    return ", ".join(filter(None, (busy, gpu.name)))


def _small_meter(name: str, used: int | None, total: int | None) -> Line:
    if used is None or not total:
        return [(f"{name:<6}", "muted"), (f"{'not reported':<17}", "muted")]
    amount = f" {used / 2**30:.1f}/{total / 2**30:.0f}G"
    return [(f"{name:<6}", "muted"), *marks.meter(used, total, 6)[:-1], (f"{amount:<11}", "")]
