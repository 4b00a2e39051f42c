"""Memory, findings, and a row of charts for each group: its return, losses and gradient norms."""

from collections.abc import Mapping

import numpy as np

from marltui import formatting
from marltui.runs.control.status import Status
from marltui.runs.state.records import GroupProgress
from marltui.tui.charts import Trace
from marltui.tui.controls import Cursor
from marltui.tui.draw.machine import machine_lines
from marltui.tui.draw.run import alarms, event_parts, finding_line
from marltui.tui.draw.text import Block, Line, beside, rule, sized, spread
from marltui.tui.feeds.history import History
from marltui.tui.feeds.runs import is_elsewhere
from marltui.tui.tabs.base import Shown, Tab

LEAST_ROW_HEIGHT, HEIGHT_FOR_TWO_ROWS, ROOMY_ROW_HEIGHT = 6, 14, 22
LEAST_CHART_WIDTH, ROOMY_CHART_WIDTH = 18, 24
_COUNTERS = ("iteration", "frames", "time", "fps", "memory/rss")


def chart_titles(group: str, history: History, width: int, status: Status) -> dict[str, str]:
    """A group's charts, from key to title. Diversity and modules' norms show if there is room."""

    def varies(key: str) -> bool:  # a term whose coefficient is 0 would be a flat line
        return (points := history.get(key)) is not None and bool(np.any(points["value"]))

    losses = {f"loss/{group}/{name}": f"{name} loss" for name in history.under(f"loss/{group}/")}
    chosen = {status.score.key: "score: "} if status.score else {}
    chosen |= {key: "" for key in status.pinned if key not in chosen}
    titles = {k: x + _short_name(k, group) for k, x in chosen.items() if _shows(k, group, status)}
    for cost in history.under(f"cost_limit/{group}/"):
        titles.setdefault(f"sum_info/{group}/{cost}", cost)
    if (progress := f"eval_return_vs_random/{group}") in history.keys:
        titles.setdefault(progress, "vs random")
    if (own := status.groups.get(group)) is None:  # a trainer's metrics, with no groups in them
        return titles or {key: key for key in history.keys if key not in _COUNTERS}
    if own.plays and f"grad_norm/{group}" not in history.keys:
        return titles | {f"return/{group}": "return"}
    titles |= {f"return/{group}": "return"} | {k: name for k, name in losses.items() if varies(k)}
    fits = (len(titles) + 2) * LEAST_CHART_WIDTH <= width
    diversity = {f"snd/{group}": "diversity"} if fits and varies(f"snd/{group}") else {}
    names = [name for name in history.under(f"grad_norm/{group}/") if "." not in name]
    norms = {f"grad_norm/{group}/{name}": f"{name} grad norm" for name in names}
    crowded = (len(titles) + len(norms) + len(diversity)) * ROOMY_CHART_WIDTH > width
    has_total = not status.external or f"grad_norm/{group}" in history.keys
    if has_total and (crowded or not norms):
        norms = {f"grad_norm/{group}": "grad norm"}
    multiplier = {key: "multiplier" for key in [f"multiplier/{group}"] if key in history.keys}
    return titles | norms | multiplier | diversity


def _cells(titles: Mapping[str, str], room: int) -> list[list[str]]:
    """A key for each chart. Where there are too many, one cell lists the lesser ones."""
    if len(titles) <= room:
        return [[key] for key in titles]
    last = ("grad_norm/", "multiplier/", "loss/", "snd/")
    ranked = sorted(titles, key=lambda key: [key.startswith(x) for x in reversed(last)])
    needed = ("return/", "grad_norm/", "loss/")
    listed = sorted(ranked[room - 1 :], key=lambda key: not key.startswith(needed))
    return [listed if key in listed else [key] for key in titles if key not in listed[1:]]


def _short_name(key: str, group: str) -> str:
    """`final_info/tug/docked` is `docked`, in the row of tug."""
    family, _, name = key.partition(f"/{group}/")
    evaluated = "eval " * (family.startswith("eval_") and bool(name))
    return f"{evaluated}{name or key.removesuffix(f'/{group}').removeprefix('custom/')}"


def _shows(key: str, group: str, status: Status) -> bool:
    """True unless the key belongs to another group."""
    owner = key.partition("/")[2].partition("/")[0]
    return owner == group or owner not in status.groups


def group_summary(name: str, group: GroupProgress, role: str, selected: bool) -> Line:
    sharing = group.share_policy_params
    policy = formatting.sharing(sharing) if isinstance(sharing, bool) else f"{len(sharing)} blocks"
    named = [("› " if selected else "", role), (name, f"{role} bold")]
    if not group.policy_parameters or group.plays not in (None, "past"):
        return [*named, (f" plays {group.plays.rpartition('/')[2]} " if group.plays else " ", "")]
    return [
        *named,
        (f" {policy}{', on auto' * group.auto}{', plays past' * bool(group.plays)}", ""),
        (", frozen" if group.frozen else "", "warn"),
        (f", {formatting.counted(len(group.agents), 'agent')}", "muted"),
        (f", {formatting.number(group.policy_parameters)} params ", "muted"),
    ]


class OverviewTab(Tab):
    hints = ("pause", "checkpoint", "share", "edit", "watch", "fork", "rollback", "maximise")

    def __init__(self, run: Shown) -> None:
        super().__init__(run)
        self._chart = Cursor()
        self.handlers = [self, run.charts, run.groups]

    def do_panel(self, step: int) -> None:
        self._chart.cycle(step)

    def draw(self, width: int, height: int) -> Block:
        if self.run.charts.maximised:
            return self._charts(width, height)
        tall = height >= 30
        above = self._memory() if height >= 10 else []
        above += self._findings(width, 4 if tall else 2 if height >= 10 else 1)
        events = self._events(5 if tall else 2 if height >= 16 else 0)
        if tall:
            above, events = [*above, []], [rule("events", width), *events]
        rest = height - len(above) - len(events)
        return [*above, *sized(self._charts(width, rest), rest), *events]

    def _memory(self) -> Block:
        status, readings, entry = self.run.status, self.run.readings, self.run.snapshot.entry
        history, ended = self.run.history, status.state.ended
        on_gpu, on_host = entry.gpu_memory(readings), history.latest("memory/rss")
        on_host = (status.external and status.external.host_memory) or on_host
        if readings is None or (ended and status.host not in (None, readings.host_name)):
            held = {"GPU": on_gpu or history.latest("memory/gpu_reserved"), "host": on_host}
            parts = [f"{name} {formatting.memory(size)}" for name, size in held.items() if size]
            last = f"Last measured on {status.host}: {', '.join(parts)}"
            return [[(last if parts and (ended or is_elsewhere(status)) else "", "muted")]]
        on_host = None if ended else on_host
        if own := readings.gpus_of(status):
            shares = [readings.held_by(status, gpu) for gpu in own] if own[1:] else [on_gpu]
            return machine_lines(readings, own, shares, on_host)
        # Under MIG, the run's device isn't one that NVML lists.
        shown = readings.gpus[: 1 if on_gpu else 2]
        return machine_lines(readings, shown, [on_gpu] * len(shown), on_host)

    def _findings(self, width: int, most: int) -> Block:
        found = alarms(self.run.status)
        lines = [finding_line(finding) for finding in found[:most]]
        if found:
            more = f" {len(found) - most} more in 7" if len(found) > most else " fix in 7"
            lines[-1] = spread(lines[-1], [(more, "muted")], width)
        return lines

    def _events(self, count: int) -> Block:
        newest = self.run.snapshot.happenings[-count:] if count else []
        return sized([[*lead, (text, "")] for lead, text in map(event_parts, newest)], count)

    def _charts(self, width: int, height: int) -> Block:
        """As many groups as fit, the selected one among them."""
        if (waiting := self.run.waiting(width, height)) is not None:
            return waiting
        if not (groups := self.run.groups).items:
            return self._group("", width, height)
        fitting = 1 if self.run.charts.maximised else max(height // LEAST_ROW_HEIGHT, 1)
        shown = groups.window(fitting)
        each = height // len(shown)
        return [line for at in shown for line in self._group(groups.items[at], width, each)]

    def _group(self, name: str, width: int, height: int) -> Block:
        run, charts = self.run, self.run.charts
        role, marks = run.role_of(name), run.snapshot.marks(name)
        group, selected = run.status.groups.get(name), run.groups.item in (name, None)
        has_pointer = selected and len(run.groups.items) > 1
        summary = group_summary(name, group, role, has_pointer) if group else []
        caption = f" {'┊ changed, ' if marks else ''}{charts.caption}"
        rows = 2 if height >= ROOMY_ROW_HEIGHT else 1
        titles = chart_titles(name, run.history, width * rows, run.status)
        if selected:
            self._chart.follow(list(titles))
        chosen = self._chart.item if selected else None
        most_across = max((width + 1) // (ROOMY_CHART_WIDTH + 1), 1)
        rows = 2 if height >= HEIGHT_FOR_TWO_ROWS and len(titles) > most_across else rows
        cells = [[chosen]] if charts.maximised and chosen else _cells(titles, most_across * rows)
        across = max(-(-len(cells) // rows), 1)
        rows = max(-(-len(cells) // across), 1)
        size = (width + 1) // across - 1, (height - 1) // rows

        def cell(keys: list[str]) -> tuple[Block, int]:
            traces = [Trace(run.history, key, role) for key in keys]
            if len(keys) > 1:
                return charts.listed([titles[key] for key in keys], traces, size, chosen), size[0]
            limit = keys[0].replace("sum_info/", "cost_limit/", 1)
            if limit != keys[0] and limit in run.history.keys:
                traces.append(Trace(run.history, limit, "warn", "≤"))
            return charts.draw(titles[keys[0]], traces, marks, size, keys == [chosen]), size[0]

        lines = [spread(summary, [(caption, "muted")], width, "─")]
        for first in range(0, len(cells), across):
            lines += beside([cell(keys) for keys in cells[first : first + across]])
        return sized(lines, height)
