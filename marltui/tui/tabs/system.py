"""The machine that the run is on, its simulator, its memory by part, and where its time goes."""

import math
import time

from marltui import formatting
from marltui.hardware.gpus import GpuMemory
from marltui.hardware.readings import Readings
from marltui.runs.control.status import SILENCE_SECONDS
from marltui.tui.controls import Scroll
from marltui.tui.draw import marks
from marltui.tui.draw.forecast import forecast_lines
from marltui.tui.draw.machine import gpu_note
from marltui.tui.draw.table import Column, table
from marltui.tui.draw.text import Block, Line, joined, rule, wrap
from marltui.tui.feeds.runs import is_elsewhere
from marltui.tui.tabs.base import Shown, Tab

ITERATIONS_AVERAGED = 20


class SystemTab(Tab):
    hints = ("pause", "checkpoint", "share", "stop")
    topics = ("neighbours",)

    def __init__(self, run: Shown) -> None:
        super().__init__(run)
        self._scroll = Scroll()
        self.handlers = [self._scroll]

    def draw(self, width: int, height: int) -> Block:
        sections = self._machine, self._simulator, self._memory, self._time
        parts = [lines for section in sections if (lines := section(width))]
        spaced = [line for part in parts for line in [*part, []]][:-1]
        lines = spaced if len(spaced) <= height else [line for line in spaced if line]
        shown = self._scroll.lines(lines, height)
        self.note = self._scroll.position
        return shown

    def _machine(self, width: int) -> Block:
        status, readings = self.run.status, self.run.readings
        if readings is None:
            absent = f"The supervisor on {status.host} hasn't recorded any readings yet."
            return wrap(absent, width, "muted") if is_elsewhere(status) else []
        note = ""
        if is_elsewhere(status):
            age = time.time() - readings.time
            late = f", {formatting.duration(age)} ago" if age > SILENCE_SECONDS / 3 else ""
            note = f"recorded by the run's supervisor{late}"
        elif status.host != readings.host_name:
            note = f"the run was on {status.host}"
        cells = min(max(width // 5, 8), 40)
        busy = "" if readings.busy is None else f"{readings.busy:.0%} of "
        gpus = [line for gpu in readings.gpus for line in self._gpu(gpu, readings, cells)]
        cores = f" {busy}{formatting.counted(readings.cores, 'core')}"
        disk = marks.meter(readings.disk_used, readings.disk_total, cells)
        return [
            rule(readings.host_name, width, note),
            *(gpus or [_named("GPU", [("none on this machine", "muted")])]),
            _named("CPU", marks.bar(readings.busy or 0, cells, "good"), [(cores, "")]),
            _named("Memory", marks.meter(readings.memory.used, readings.memory.total, cells)),
            _named("Disk", disk if readings.disk_total else [("not reported", "muted")]),
        ]

    def _gpu(self, gpu: GpuMemory, readings: Readings, cells: int) -> Block:
        heat = "" if gpu.celsius is None else f", {gpu.celsius} C"
        meter = marks.meter(gpu.used, gpu.total, cells)
        lines = [_named(f"GPU {gpu.index}", meter, [(f"  {gpu_note(gpu)}{heat}", "muted")])]
        ours = 0.0
        for entry in self.run.snapshot.neighbours:
            status = entry.status
            if status.host == readings.host_name and gpu in (own := readings.gpus_of(status)):
                held = readings.held_by(status, gpu) or (entry.reserved if len(own) == 1 else None)
                ours += held or 0
                name = (status.id, "bold" if status.id == self.run.status.id else "")
                amount = (formatting.memory(held) if held else "not reported", "")
                state = marks.state_label(status.state)
                lines.append(_named("", joined([[name], [state], [amount]])))
        if ours and gpu.used and gpu.used > ours:
            lines.append(_named("", [(f"the rest  {formatting.memory(gpu.used - ours)}", "muted")]))
        return lines

    def _memory(self, width: int) -> Block:
        history, forecast = self.run.history, self.run.status.memory
        measured = {"GPU peak": "memory/gpu_peak", "host": "memory/rss"}
        sizes = {name: history.latest(key) for name, key in measured.items()}
        held = ", ".join(
            f"{name} {formatting.memory(size)}" for name, size in sizes.items() if size
        )
        if forecast is None:
            return [rule("This run's memory", width), [(held, "")]] if held else []
        heading = rule("Predicted memory", width, held and f"measured: {held}")
        return [heading, *forecast_lines(forecast, width)]

    def _time(self, width: int) -> Block:
        history, seconds = self.run.history, {}
        recent = history.iterations[-ITERATIONS_AVERAGED:]
        for part in history.under("time/"):
            if (points := history.get(f"time/{part}")) is not None:
                last = points[-ITERATIONS_AVERAGED:]
                spent = last["value"][last["iteration"] >= recent[0]].sum()
                seconds[part] = float(spent) / len(recent)
        if not 0 < (total := sum(seconds.values())) < math.inf:
            return []
        cells = min(max(width - 40, 8), 60)
        rows = [
            [
                [(part.replace("/", " "), "")],
                marks.bar(spent / total, cells, self.run.role_of(part.partition("/")[2])),
                [(f"{formatting.number(spent)} s", "")],
                [(f"{spent / total:.0%}", "muted")],
            ]
            for part, spent in seconds.items()
        ]
        columns = Column(""), Column(""), Column("", right=True), Column("", right=True)
        title = f"An iteration takes {formatting.number(total)} s"
        heading = rule(title, width, f"mean of the last {len(recent)}")
        return [heading, *table(columns, rows, width)[1:]]

    def _simulator(self, width: int) -> Block:
        if (simulator := self.run.status.simulator).compiled is None:
            return []
        return [rule("Simulator", width), *wrap(str(simulator), width)]


def _named(name: str, *parts: Line) -> Line:
    return [(f"{name:<7}", "muted"), *(span for part in parts for span in part)]
