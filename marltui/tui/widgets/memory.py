"""GPU and host memory: the device's, and this run's share of it."""

from rich.text import Text

from marltui import formatting
from marltui.hardware.gpus import GpuMemory
from marltui.tui import palette
from marltui.tui.feed import Readings, Snapshot
from marltui.tui.widgets.text import Label

NEARLY_FULL = 0.9


class MemoryPanel(Label):
    def show_machine(self, readings: Readings) -> None:
        lines = [_gpu_line(gpu, None) for gpu in readings.gpus]
        self.show(Text("\n").join([*lines, _host_line(readings)]))

    def show_run(self, snapshot: Snapshot) -> None:
        status, readings = snapshot.status, snapshot.readings
        reserved = None if status.state.ended else snapshot.latest("memory/gpu_reserved")
        if readings is None:
            held = {"GPU": reserved, "host": snapshot.latest("memory/rss")}
            parts = [f"{name} {formatting.memory(size)}" for name, size in held.items() if size]
            self.show(Text(f"Memory of this run on {status.host}: {', '.join(parts) or 'unknown'}"))
            return
        uuid = status.machine and status.machine.gpu_uuid
        if own := [gpu for gpu in readings.gpus if uuid and gpu.uuid == uuid]:
            # Where NVML can't say what a process holds, torch's own count stands in.
            lines = [_gpu_line(gpu, gpu.process or reserved) for gpu in own]
        else:
            lines = [_gpu_line(gpu, gpu.process) for gpu in readings.gpus[:2]]
        self.show(Text("\n").join([*lines, _host_line(readings)]))


def _gpu_line(gpu: GpuMemory, this_run: float | None) -> Text:
    line = _meter(f"GPU {gpu.index}", gpu.used, gpu.total, this_run)
    return line.append(f"  {gpu.name}", palette.MUTED)


def _host_line(readings: Readings) -> Text:
    line = _meter("Host", readings.host.used, readings.host.total, readings.host.process)
    return line if readings.gpus else line.append("  No GPU on this machine", palette.MUTED)


def _meter(name: str, used: int | None, total: int | None, this_run: float | None) -> Text:
    line = Text.assemble((f"{name:<6}", palette.MUTED))
    if used is None or not total:
        line.append("memory not reported")
    else:
        full = used / total
        line.append(palette.bar(full, 10, palette.BAD if full > NEARLY_FULL else palette.GOOD))
        line.append(f" {used / 2**30:.1f} of {total / 2**30:.1f} GiB")
    return line if this_run is None else line.append(f", this run {formatting.memory(this_run)}")
