"""Lets a trainer of your own report to `marltui exec`, and be steered by it.

This module needs only the standard library of Python 3.8. Outside `exec` its calls do nothing.
"""

from __future__ import annotations

import atexit
import json
import os
import socket
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO, TypeVar

__all__ = ["describe", "log", "on_checkpoint", "restored", "setting"]

T = TypeVar("T")

restored: Path | None = None
"""The folder that `save` filled, if this run goes on from a checkpoint."""
if os.environ.get("MARLTUI_RESTORED"):
    restored = Path(os.environ["MARLTUI_RESTORED"])

_save: Callable[[Path], object] | None = None
_appliers: dict[str, Callable[[Any], object]] = {}
_address = os.environ.get("MARLTUI_TRACK")
_stream: TextIO | None = None
_connected_pid = 0


def log(metrics: Mapping[str, Any], frames: int | None = None) -> None:
    """End an iteration. The call holds while the run is paused, and exits if the run is stopped.

    `frames` is the total so far. Values that aren't single numbers are left out.
    """
    numbers = {}
    for key, value in metrics.items() if _address else ():
        with suppress(TypeError, ValueError, RuntimeError, OverflowError):
            if not isinstance(value, (str, bytes)):
                numbers[str(key)] = float(value.item() if hasattr(value, "item") else value)
    _tell(metrics=numbers, frames=None if frames is None else int(frames))


def on_checkpoint(save: Callable[[Path], object]) -> None:
    """`save(folder)` is called within `log` whenever a checkpoint is due, and at a clean exit.

    The folder is empty.
    """
    global _save
    if _save is None:
        atexit.register(_save_at_exit)
    _save = save
    _tell(saves=True)


def setting(name: str, value: T, apply: Callable[[T], object]) -> None:
    """Let `marltui set RUN NAME=VALUE` call `apply(VALUE)`, within `log`. `value` is the first.

    If the setting was changed before the run was restarted, `apply` is called at once.
    """
    _appliers[name] = apply
    _tell(settings={name: value})


def describe(
    *,
    task: str | None = None,
    algorithm: str | None = None,
    seed: int | None = None,
    iterations: int | None = None,
) -> None:
    """Name the run for the list. `compare` ranks runs of the same task, and pools their seeds."""
    _tell(about={"task": task, "algorithm": algorithm, "seed": seed, "iterations": iterations})


def _save_at_exit() -> None:
    if not hasattr(sys, "last_value"):  # which an uncaught exception sets
        _tell(exits=True)


def _tell(**message: Any) -> None:
    """Send a message to marltui, and then do what it asks until it says to go on."""
    global _address
    while (order := _exchange(message)) and "go" not in order:
        if "stop" in order:
            _address = None
            raise SystemExit(0)
        try:
            if "checkpoint" in order and _save is not None:
                _save(Path(order["checkpoint"]))
            for name, value in order.get("set", {}).items():
                _appliers[name](value)
            message = {"error": None}
        except Exception as error:  # it is refused, and training goes on
            traceback.print_exc()
            message = {"error": f"{type(error).__name__}: {error}"}


def _exchange(message: dict[str, Any]) -> dict[str, Any] | None:
    """Returns marltui's reply. That is None outside `exec`, and in all but the first process."""
    global _address, _stream, _connected_pid
    if _address is None or _connected_pid not in (0, os.getpid()):
        return None
    try:
        if _stream is None:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(_address)
                _stream, _connected_pid = connection.makefile("rw"), os.getpid()
        assert _stream is not None
        _stream.write(json.dumps(message, default=_plain) + "\n")
        _stream.flush()
        order: dict[str, Any] = json.loads(_stream.readline())
    except (OSError, ValueError):
        _address = None
        return None
    return order


def _plain(value: Any) -> Any:
    """A NumPy scalar or a tensor as its number."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
