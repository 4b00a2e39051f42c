"""Colours and marks. A state always has its word too, so colour is never the only signal."""

from rich.text import Text

from marltui.runs.records import State

GOOD, WAITING, BAD, MUTED = "#7ec77e", "#e5c07b", "#ef6b73", "#8b929e"

_GROUPS = ("#61afef", "#f0a35e", "#c792ea", "#56d0c2", "#f28fb8", "#b5cf5a")
_STATES = {
    State.QUEUED: ("○", MUTED),
    State.STARTING: ("○", WAITING),
    State.RUNNING: ("●", GOOD),
    State.PAUSED: ("‖", WAITING),
    State.STALLED: ("!", BAD),
    State.STOPPED: ("■", MUTED),
    State.FINISHED: ("✓", GOOD),
    State.FAILED: ("✗", BAD),
    State.LOST: ("?", BAD),
}


def group_colour(position: int) -> str:
    return _GROUPS[position % len(_GROUPS)]


def state_label(state: State) -> Text:
    mark, colour = _STATES[state]
    return Text(f"{mark} {state}", f"bold {colour}")


def bar(fraction: float, width: int, colour: str) -> Text:
    filled = round(min(max(fraction, 0), 1) * width)
    return Text.assemble(("━" * filled, colour), ("─" * (width - filled), MUTED))
