"""Every key, in one table that feeds the dispatch, the footer, the help, the palette and the docs.

A key works wherever something on the screen has a method `do_ACTION`.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

_LABELS = {
    "up": "↑", "down": "↓", "left": "←", "right": "→", "pageup": "PgUp", "pagedown": "PgDn",
    "escape": "Esc",
}  # fmt: skip


class Key(NamedTuple):
    keys: str
    """Characters, or Textual's names for keys that have none, with spaces between."""
    action: str
    help: str
    footer: str = ""
    arguments: tuple[object, ...] = ()

    @property
    def labels(self) -> list[str]:
        return [_label(name) for name in self.keys.split()]


def _label(name: str) -> str:
    if len(name) == 1:
        return name
    return "+".join(_LABELS.get(part, part.capitalize()) for part in name.split("+"))


def _tab(keys: str, name: str, about: str) -> Key:
    return Key(keys, "tab", f"{name}: {about}", arguments=(name,))


ACTING = "Act"
"""The section that `--read-only` turns off."""

SECTIONS = {
    "Anywhere": (
        Key("?", "help", "show every key", "help"),
        Key(":", "palette", "find a command, a run or a metric by name", "commands"),
        Key("/", "filter", "filter the runs, metrics or lines on the screen", "filter"),
        Key("t", "theme", "next theme: dark, light or the terminal's own"),
        Key("q", "back", "go back, or quit; runs go on training", "quit"),
        Key("ctrl+c", "quit", "quit; runs go on training"),
    ),
    "Move": (
        Key("j down", "move", "down", arguments=(1,)),
        Key("k up", "move", "up", arguments=(-1,)),
        Key("pagedown", "page", "down a page", arguments=(1,)),
        Key("pageup", "page", "up a page", arguments=(-1,)),
        Key("g home", "top", "to the top"),
        Key("G end", "bottom", "to the bottom"),
        Key("enter", "open", "open what is selected, or confirm a dialog", "open"),
        Key("escape", "escape", "drop the filter, marks or cursor; else go back"),
        Key("tab", "panel", "next panel; where there is only one, next tab", arguments=(1,)),
        Key("shift+tab", "panel", "previous panel or tab", arguments=(-1,)),
        Key("]", "group", "next group", "group", (1,)),
        Key("[", "group", "previous group", arguments=(-1,)),
    ),
    ACTING: (
        Key("n", "new", "start a new run", "new"),
        Key("p", "pause", "pause, or resume if paused or ended", "pause"),
        Key("c", "checkpoint", "checkpoint, at the end of the iteration", "checkpoint"),
        Key("s", "share", "switch the selected group's parameter sharing", "sharing"),
        Key("e", "edit", "edit a setting", "edit"),
        Key("f", "fork", "fork a new run from a checkpoint", "fork"),
        Key("u", "rollback", "roll back: undo a change, or go further", "roll back"),
        Key("ctrl+t", "try", "try a dialog's change, or a fix, on forks first", "try it"),
        Key("F", "freeze", "freeze or unfreeze the selected group"),
        Key("T", "stop", "stop, with a checkpoint", "stop"),
        Key("K", "kill", "kill, without a checkpoint"),
        Key("L", "label", "rename the run, tag it or write a note"),
        Key("P", "pin", "pin the selected metric to the overview, or unpin it", "pin"),
        Key("D", "delete", "delete ended or queued runs, after asking"),
    ),
    "Runs": (
        Key("space", "mark", "mark a run: p, c, e, T, K and D act on all marked", "mark"),
        Key("*", "mark_all", "mark every run that the filter shows, or none"),
        Key("o", "overlay", "overlay the marked runs on any metric", "overlay"),
        Key("C", "compare", "compare them, or a sweep, with error bars", "compare"),
        Key(">", "sort", "sort by the next column", "sort", (1,)),
        Key("<", "sort", "sort by the previous column", arguments=(-1,)),
        Key("r", "reverse", "reverse the order"),
    ),
    "One run": (
        _tab("1", "overview", "returns, losses and gradient norms"),
        _tab("2", "agents", "blocks, returns, diversity and agreement"),
        _tab("3", "events", "commands, findings and checkpoints"),
        _tab("4 l", "log", "the learner's output"),
        _tab("5 d", "config", "every setting, and what has changed"),
        _tab("6", "metrics", "any metric, by name"),
        _tab("7", "health", "findings, and layers by time"),
        _tab("8", "system", "GPUs, memory, and where time goes"),
        _tab("9", "checkpoints", "fork, roll back, evaluate, watch"),
        Key("w", "watch", "watch the agents play an episode", "watch"),
        Key("v", "evaluate", "evaluate a checkpoint", "evaluate"),
    ),
    "Charts": (
        Key("z", "maximise", "maximise the selected chart", "maximise"),
        Key("y", "log", "log scale", "log"),
        Key("m", "smooth", "smoothing: automatic, 0.6, 0.9, 0.97 or none", "smooth"),
        Key("x", "axis", "iterations, frames or time along x", "axis"),
        Key("+ =", "zoom", "narrow the window, around the cursor or the end", "zoom", (1,)),
        Key("-", "zoom", "widen the window", arguments=(-1,)),
        Key("left", "cursor", "cursor back, to read values", "cursor", (-1,)),
        Key("right", "cursor", "cursor forward", arguments=(1,)),
        Key("shift+left", "cursor", "cursor back ten steps", arguments=(-10,)),
        Key("shift+right", "cursor", "cursor forward ten steps", arguments=(10,)),
    ),
    "An episode": (
        Key("space", "play", "hold or play", "hold"),
        Key("right", "step", "a step forward", "step", (1,)),
        Key("left", "step", "a step back", arguments=(-1,)),
        Key("+ =", "speed", "faster", "faster", (2.0,)),
        Key("-", "speed", "slower", arguments=(0.5,)),
        Key("r", "another", "another episode, on the next seed", "another"),
        Key("S", "save", "save it as a GIF", "save GIF"),
    ),
}
KEYS = [key for section in SECTIONS.values() for key in section]


def available(
    handlers: Sequence[object], read_only: bool = False
) -> Iterator[tuple[Key, Callable[[], None]]]:
    """Each key that a handler takes, with its action. The earliest such handler gets the key."""
    # Watching and evaluating import the code that the run names.
    off = {key.action for key in SECTIONS[ACTING]} | {"watch", "evaluate"} if read_only else set()
    left = [key for key in KEYS if key.action not in off]
    for handler in handlers:
        for key in list(left):
            if (method := getattr(handler, f"do_{key.action}", None)) is not None:
                left.remove(key)
                yield key, partial(method, *key.arguments)
