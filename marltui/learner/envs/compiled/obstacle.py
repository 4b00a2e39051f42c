"""Why a scenario isn't compiled, and finding the line of it that a message should name."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import vmas

import marltui
from marltui.errors import MarltuiError, place_of

_BYSTANDERS = (*(f"{Path(inspect.getfile(x)).parent}/" for x in (marltui, torch, traceback)), "<")
_PACKAGES = f"{Path(torch.__file__).parents[1]}/"
_SIMULATOR = f"{Path(vmas.__file__).parent / 'simulator'}/"


class ObstacleError(MarltuiError):
    def __init__(self, cause: str, place: str | None = None) -> None:
        super().__init__(f"{cause} {present_place() if place is None else place}".strip())


def callers(innermost: FrameType) -> Iterator[FrameType]:
    """Yields the frames that are the scenario's or VMAS's, from the innermost on."""
    frames: list[FrameType] = []
    for frame, _ in traceback.walk_stack(innermost):
        if (file := frame.f_code.co_filename).endswith("envs/vmas.py"):  # which called VMAS
            yield from frames
            return
        if is_the_scenarios(file) or is_the_simulators(file):
            frames.append(frame)


def present_place() -> str:
    """Names the scenario's own line, if it has one on the stack, and else VMAS's."""
    frames = sorted(callers(sys._getframe()), key=lambda x: is_the_simulators(x.f_code.co_filename))
    return _place_of(frames[0]) if frames else ""


def place_where(has_happened: Callable[[], bool], call: Callable[[], object]) -> str:
    """Makes the call, and names the scenario's first line after which `has_happened` is true."""
    latest, found = [""], list[str]()

    def watch(frame: FrameType, event: str) -> None:
        if not found and has_happened():
            found.append(latest[0])
        elif event == "line":
            latest[0] = _place_of(frame)

    _call_watched(call, watch)
    return "".join(found)


def place_of_return(method: str, call: Callable[[], object]) -> str:
    """Makes the call, and names the line at which this method of the scenario last returned."""
    found = [""]

    def watch(frame: FrameType, event: str) -> None:
        if event == "return" and frame.f_code.co_name == method:
            found[0] = _place_of(frame)

    _call_watched(call, watch)
    return found[0]


def is_the_scenarios(file: str) -> bool:
    if is_the_simulators(file):
        return False
    if file.startswith(_PACKAGES):
        return not any(f"/{name}/" in file for name in ("torch", "numpy", "marltui"))
    return not file.startswith(_BYSTANDERS)


def is_the_simulators(file: str) -> bool:
    return file.startswith(_SIMULATOR)


def _call_watched(call: Callable[[], object], watch: Callable[[FrameType, str], None]) -> None:
    def hear(frame: FrameType, event: str, _: object) -> Any:
        if not is_the_scenarios(frame.f_code.co_filename):
            return None
        watch(frame, event)
        return hear

    earlier = sys.gettrace()
    sys.settrace(hear)
    try:
        call()
    finally:
        sys.settrace(earlier)


def _place_of(frame: FrameType) -> str:
    return place_of(traceback.FrameSummary(frame.f_code.co_filename, frame.f_lineno, ""))
