"""The attributes of a callback that has no `state_dict`, so that it needs no code to be saved.

Unlike an algorithm, a callback often holds files and connections. Those are left as they are.
"""

import io
import socket
from collections import deque
from contextlib import suppress
from enum import Enum
from pathlib import PurePath
from typing import Any

import torch
from tensordict import TensorDictBase

from marltui.learner.as_built import same, with_built, without_built
from marltui.learner.user_state import UnsavableError, packed, unpacked


class CallbackAttributes:
    def __init__(self, owner: Any, name: str, device: torch.device) -> None:
        self._owner, self._name, self._device = owner, name, device
        self._seen = self._own()
        # Any other object with a state is the trainer's, or isn't there when a resume loads.
        self._made: list[Any] = []
        for value in self._seen.values():
            with suppress(RecursionError):
                self._made += filter(_has_state, _parts(value))
        self._as_built = self._packed()
        self._handles = self._seen.keys() - self._as_built.keys()
        self._switches: set[str] = set()
        """Flags that were set along with a handle. They may say that it is open."""
        self._from_start: set[str] = set()
        self._lost: list[str] = []

    def follow(self, started: bool) -> None:
        """After `on_start`, and after each iteration."""
        before, self._seen = self._seen, self._own()
        changed = {k: x for k, x in self._seen.items() if k not in before or x is not before[k]}
        self._switches -= changed.keys()
        if started:
            self._from_start = changed.keys() - before.keys()
        if opened := {
            k for k, x in changed.items() if k not in self._handles and not self._is_plain(x)
        }:
            self._handles |= opened
            self._switches |= {name for name, x in changed.items() if isinstance(x, bool)}

    def notices(self) -> list[str]:
        """For each attribute that a resume has found, or would find, as it was built."""
        saved, expected = self._packed(), (io.IOBase, socket.socket, PurePath)
        left_out = [
            f"{self._name}.{name} is left out of checkpoints, which can't hold its value. If it "
            f"changes, give {self._name} state_dict() and load_state_dict()."
            for name, x in self._own().items()
            if name not in saved and not (callable(x) or isinstance(x, expected))
            if not type(x).__module__.startswith("marltui.")
        ]
        return [*self._lost, *left_out]

    def state_dict(self) -> dict[str, Any]:
        return {
            name: without_built(state, self._as_built.get(name, ()))
            for name, state in self._packed().items()
            if name not in self._switches
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        own, present = self._own(), self._packed()
        left_alone = own.keys() - present.keys() | self._switches
        for name in present.keys() - {*state, *self._as_built, *self._from_start, *left_alone}:
            object.__delattr__(self._owner, name)
        for name in (name for name in state if name not in left_alone):
            try:
                stored = with_built(state[name], self._as_built.get(name, ()))
                if name not in present or not same(stored, present[name]):
                    self._restore(name, stored, own.get(name))
            except Exception:
                self._lost.append(
                    f"{self._name}.{name} starts afresh, since what was saved doesn't fit "
                    f"{self._name} as it is now built."
                )
        self._seen = self._own()

    def _restore(self, name: str, stored: Any, old: Any) -> None:
        new = unpacked(stored, self._device, into=old)
        # A defaultdict with a factory of its own would come back as a plain dict.
        if _kinds(packed(new, self._device)) != _kinds(stored):
            raise UnsavableError(new)
        if type(new) is type(old) and isinstance(old, list | deque | set):
            old.clear()  # in place, since a thread of its own may hold it too
            (old.update if isinstance(old, set) else old.extend)(new)
        else:
            object.__setattr__(self._owner, name, new)

    def _own(self) -> dict[str, Any]:
        state: Any = object.__getstate__(self._owner)  # with `__slots__`, a pair
        parts = state if isinstance(state, tuple) else [state]
        return {name: value for part in parts for name, value in (part or {}).items()}

    def _packed(self) -> dict[str, Any]:
        states = {}
        for name, value in self._own().items():
            with suppress(Exception):  # whatever it holds, that must not cost the checkpoint
                if self._is_plain(value):
                    states[name] = packed(value, self._device)
        return states

    def _is_plain(self, value: Any) -> bool:
        with suppress(Exception):
            for part in _parts(value):
                if _has_state(part):
                    if not any(part is each for each in self._made):
                        return False
                elif isinstance(part, Enum):  # it would come back as its value
                    return False
                elif hasattr(type(part), "__getattr__") and not isinstance(part, TensorDictBase):
                    return False  # a proxy would ask its server for a `state_dict`
                else:
                    packed(part, self._device)
            return True
        return False


def _parts(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple | set | deque):
        return [part for each in value for part in _parts(each)]
    return [value]


def _has_state(value: Any) -> bool:
    saves_itself = hasattr(type(value), "load_state_dict") and not isinstance(value, TensorDictBase)
    return saves_itself or isinstance(value, torch.nn.Parameter)


def _kinds(state: Any) -> list[str]:
    if isinstance(state, dict):
        return [state.get("kind", ""), *_kinds(list(state.values()))]
    return [x for each in state for x in _kinds(each)] if isinstance(state, list) else []
