"""Why a scenario isn't compiled, with the line that stood in the way."""

import inspect
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import vmas

import marltui
from marltui.errors import place_of

_BYSTANDERS = (*(str(Path(inspect.getfile(x)).parent) for x in (marltui, torch, traceback)), "<")
_PACKAGES = str(Path(vmas.__file__).parents[1])
_SIMULATOR = str(Path(vmas.__file__).parent / "simulator")


class ObstacleError(Exception):
    def __init__(self, cause: str, place: str | None = None) -> None:
        super().__init__(f"{cause} {present_place() if place is None else place}".strip())


def present_place() -> str:
    """The scenario's own line, if it has one on the stack, and else VMAS's."""
    frames = []
    for frame, line in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_filename.endswith("envs/vmas.py"):  # which called the simulator
            break
        frames.append(traceback.FrameSummary(frame.f_code.co_filename, line, "", lookup_line=False))
    else:
        return ""
    found = [x for x in frames if is_the_scenarios(x.filename)]
    found += [x for x in frames if x.filename.startswith(_SIMULATOR)]
    return place_of(found[0]) if found else ""


def place_where(has_happened: Callable[[], bool], call: Callable[[], object]) -> str:
    """Makes the call, and looks after each of the scenario's lines."""
    places = [""]

    def watch(frame: FrameType, event: str, _: object) -> Any:
        if not is_the_scenarios(name := frame.f_code.co_filename):
            return None
        if has_happened():
            sys.settrace(None)
            places.append(places[0])
        elif event == "line":
            places[0] = place_of(traceback.FrameSummary(name, frame.f_lineno, ""))
        return watch

    earlier = sys.gettrace()
    sys.settrace(watch)
    try:
        call()
    finally:
        sys.settrace(earlier)
    return "".join(places[1:2])


def is_the_scenarios(file: str) -> bool:
    if file.startswith(_PACKAGES):
        return not any(
            f"/{name}/" in file for name in ("torch", "numpy", "marltui", "vmas/simulator")
        )
    return not file.startswith(_BYSTANDERS)
