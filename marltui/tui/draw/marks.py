"""States, meters and sparklines. Each has a shape or a word, so colour is never the only signal."""

import math
from collections.abc import Mapping
from functools import lru_cache

from marltui import formatting
from marltui.runs.state.findings import Finding
from marltui.runs.state.records import State
from marltui.tui.draw.text import Line, Span, joined
from marltui.tui.draw.theme import group_role

NEARLY_FULL = 0.9

_STATES = {
    State.QUEUED: ("○", "muted"),
    State.STARTING: ("○", "warn"),
    State.RUNNING: ("●", "good"),
    State.PAUSED: ("‖", "warn"),
    State.STALLED: ("!", "bad"),
    State.STOPPED: ("■", "muted"),
    State.FINISHED: ("✓", "muted"),
    State.FAILED: ("✗", "bad"),
    State.LOST: ("?", "bad"),
}
_SEVERITIES = {"error": ("✗", "bad"), "warning": ("!", "warn"), "info": ("·", "muted")}
_KINDS = {
    **dict.fromkeys(("pending", "notice", "finding", "restarting", "news"), "warn"),
    **dict.fromkeys(("applied", "finished", "cleared", "saved", "scored"), "good"),
    **dict.fromkeys(("refused", "failed", "stalled"), "bad"),
}
_LEVELS = "▁▂▃▄▅▆▇"  # a full block would touch the row above


def state_label(state: State) -> Span:
    mark, role = _STATES[state]
    return f"{mark} {state}", role


def severity_mark(finding: Finding) -> Span:
    mark, role = _SEVERITIES[finding.severity]
    return f"{mark} ", role


def kind_role(kind: str) -> str:
    """The role for a kind of event, or for where a command stands."""
    return _KINDS.get(kind, "muted")


def value(number: float | None, role: str = "") -> Line:
    return [("–", "faint")] if number is None else [(formatting.number(number), role)]


def by_group(values: Mapping[str, float | None]) -> Line:
    return joined(
        [(f"{name} ", group_role(position)), *value(number)]
        for position, (name, number) in enumerate(values.items())
    )


def bar(fraction: float, width: int, role: str) -> Line:
    filled = round(min(max(fraction, 0), 1) * width)
    return [("━" * filled, role), ("─" * (width - filled), "faint")]


def meter(used: int | None, total: int | None, width: int = 10) -> Line:
    if used is None or not total:
        return [("memory not reported", "muted")]
    role = "bad" if used / total > NEARLY_FULL else "good"
    amount = f" {used / 2**30:.1f} of {total / 2**30:.1f} GiB"
    return [*bar(used / total, width, role), (amount, "")]


@lru_cache(maxsize=1024)
def sparkline(values: tuple[float, ...], width: int) -> str:
    """A bar for the mean of each stretch, or a cross if it has a value that isn't finite."""
    count = min(len(values), width)
    edges = [len(values) * n // max(count, 1) for n in range(count + 1)]
    stretches = (values[edges[n] : edges[n + 1]] for n in range(count))
    # Halved, so that the span between two huge values doesn't overflow.
    means = [sum(x / 2 / len(stretch) for x in stretch) for stretch in stretches]
    finite = [mean for mean in means if math.isfinite(mean)]
    low, high = min(finite, default=0), max(finite, default=0)

    def glyph(mean: float) -> str:
        if not math.isfinite(mean):
            return "×"
        share = (mean - low) / (high - low) if high > low else 0.4
        return _LEVELS[round(share * (len(_LEVELS) - 1))]

    return "".join(map(glyph, means)).ljust(width)
