"""A run as a row of the list, and the orders that the list can be in."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from marltui import formatting
from marltui.runs.control.status import Status
from marltui.runs.state.records import State
from marltui.tui.draw import marks
from marltui.tui.draw.run import alarms, finding_line, labels_of, needs_attention, share_done
from marltui.tui.draw.table import Column
from marltui.tui.draw.text import Block, Line, indented, joined, sized, spread
from marltui.tui.draw.theme import group_role

MOST_GROUPS_LISTED = 3
DETAIL_HEIGHT = 3
_SECTION = re.compile(r"^(experiment|algorithm)\.")


def _urgency(status: Status) -> tuple[bool, bool, bool]:
    grave = bool(status.error) or any(each.severity == "error" for each in status.findings)
    needs = needs_attention(status)
    return not needs, status.state.ended, not (needs and grave)


def _standing(status: Status) -> tuple[str, bool, float]:
    """A run's rank in its game. One that a search has stopped comes last, whatever its score."""
    return status.game, status.study == "search" and status.state is State.STOPPED, -status.merit


ORDERS: dict[str, Callable[[Status, float | None], Any]] = {
    "attention": lambda status, _: _urgency(status),
    "name": lambda status, _: status.id,
    "state": lambda status, _: list(State).index(status.state),
    "progress": lambda status, _: -share_done(status),
    "time left": lambda status, _: (status.seconds_left is None, status.seconds_left or 0),
    "speed": lambda status, _: -(status.fps or 0),
    "score": lambda status, _: _standing(status),
    "GPU memory": lambda _, held: -(held or 0),
    "task": lambda status, _: (status.task, status.algorithm),
    "age": lambda status, _: 0,
}
"""Each order is a sort key of a run and its GPU memory. Among equals the newest comes first."""


def columns(width: int, in_sweep: bool, scored: bool) -> list[Column]:
    return [
        Column("Run", most=max(width // 5, 12)),
        Column("State"),
        Column("Done", right=True, optional=1),
        Column("Left", right=True, optional=3),
        Column("FPS", right=True, optional=5),
        Column("Score" if scored else "Returns"),
        Column("GPU", right=True, optional=4),
        Column("Overrides", most=max(width - 44, width // 3))
        if in_sweep
        else Column("Task", optional=6, most=32),
        Column("Host", optional=7, most=16),
        Column("Started", optional=8),
        Column("Remarks", least=max(width // 5, 14), optional=2 * in_sweep),
    ]


def row(
    status: Status,
    gpu_memory: float | None,
    width: int,
    several_hosts: bool,
    swept: Mapping[str, str],
) -> list[Line]:
    done = f"{min(share_done(status), 1):.0%}" if status.total_iterations else ""
    progress = [(done, "")]
    if width >= 150 and done:
        role = "muted" if status.state.ended else "good"
        progress = [*marks.bar(share_done(status), 10, role), (done.rjust(5), "")]
    left = status.seconds_left
    speed = status.fps if status.state is State.RUNNING else None
    task = f"{status.algorithm} {status.task.rpartition('/')[2]}"
    return [
        [(_name(status), "muted" if status.state.ended and not status.state.ended_badly else "")],
        [marks.state_label(status.state)],
        progress,
        [("" if left is None else formatting.duration(left).replace(" ", ""), "")],
        [(formatting.number(round(speed)) if speed and math.isfinite(speed) else "", "")],
        _returns(status, width),
        [(f"{gpu_memory / 2**30:.1f}G" if gpu_memory else "", "")],
        [(swept.get(status.id) or _swept(status) or task, "muted")],
        [((status.host or "") if several_hosts else "", "muted")],
        [(formatting.date(status.created) if width >= 100 else "", "muted")],
        _remarks(status),
    ]


def detail(status: Status, size: int | None, hint: Line, place: str, width: int) -> Block:
    """The lines under the list, which say what a narrow row has no room for."""
    parts = (status.algorithm, status.task, *status.swept)
    about = [(f" {status.id}", "bold"), (f" {' '.join(parts)} ", "muted")]
    progress = [(f"{status.iterations_text}, {formatting.number(status.frames)} frames", "")]
    returns = marks.by_group({name: group.last_return for name, group in status.groups.items()})
    score = [(str(status.score), "accent")] if status.score else []
    trouble = [[(status.error, "bad")]] if status.error else map(finding_line, alarms(status))
    facts = [formatting.date(status.created), formatting.memory(size) if size else ""]
    last = [*trouble, [(" · ".join(filter(None, [*facts, *labels_of(status)])), "muted")]]
    heading = spread(about, [(f" {place} ", "muted")], width, "─")
    return sized(
        [heading, *indented([joined([hint, progress, score, returns]), *last])], DETAIL_HEIGHT
    )


def _name(status: Status) -> str:
    """A trial is folded under its run."""
    is_trial = status.study == "trial" and status.id.endswith("/")
    return f"└ {status.id.rpartition('.')[2]}" if is_trial else status.id


def differences(runs: Sequence[Status]) -> dict[str, str]:
    """By run, the overrides that not all runs share, with each key as short as stays unique."""
    pairs = {x.id: [text.partition("=")[::2] for text in x.swept] for x in runs}
    common = set.intersection(*map(set, pairs.values())) if len(runs) > 1 else set()
    ends = Counter(key.rpartition(".")[2] for key in {k for own in pairs.values() for k, _ in own})

    def word(key: str, value: str) -> str:
        if key in ("algorithm", "task", "model"):
            return value.rpartition("/")[2]
        end = key.rpartition(".")[2]
        return f"{end if ends[end] == 1 else _SECTION.sub('', key)}={value}"

    return {
        run: " ".join(word(*pair) for pair in own if pair not in common)
        for run, own in pairs.items()
    }


def _swept(status: Status) -> str:
    return " ".join(_SECTION.sub("", text) for text in status.swept)


def _returns(status: Status, width: int) -> Line:
    """The figures always show, and their sparklines where there is room."""
    groups = list(status.groups.items())[: MOST_GROUPS_LISTED if width >= 120 else 2]
    cells = 6 if width < 130 else 10 if width < 180 else 20
    shown = [(x.return_trend, status.returns[k], group_role(n)) for n, (k, x) in enumerate(groups)]
    if status.score is not None:
        shown = [(status.score_trend, status.score.value, "accent")]
    parts: list[Line] = []
    for position, (trend, latest, role) in enumerate(shown):
        value = latest if position else status.ranked_value
        if (value := trend[-1] if value is None and trend else value) is not None:
            roomy = width >= 100 or (len(shown) == 1 and not status.sweep)
            spark = f"{marks.sparkline(tuple(trend or [value]), cells)} " * roomy
            parts.append([(spark, role), (f"{formatting.number(value):<6}", "" if roomy else role)])
    return joined(parts, " ")


def _remarks(status: Status) -> Line:
    if status.error:
        return [(status.error, "bad")]
    if not (found := alarms(status)):
        return [(status.activity or " ".join(labels_of(status)), "muted")]
    mark, role = marks.severity_mark(found[0])
    more = f" +{len(found) - 1}" if len(found) > 1 else ""
    name = found[0].rule.replace("_", " ").replace("-", " ")
    return [(f"{mark}{name}", role), (f"{more} {found[0].place}", "muted")]
