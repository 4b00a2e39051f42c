"""A copy of the user's state that a checkpoint can hold, and the way back."""

import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from marltui.vault import hide_known, reveal

_KINDS: dict[Any, Callable[[], dict[Any, Any]]] = {"Counter": Counter, "OrderedDict": OrderedDict}
_KINDS |= {
    f"defaultdict({each.__name__})": partial(defaultdict, each)
    for each in (int, float, list, set, dict, deque, Counter)
}


class UnsavableError(TypeError):
    def __init__(self, value: object) -> None:
        super().__init__(f"a checkpoint can't hold a {type(value).__name__}")


def packed(value: Any, device: torch.device) -> Any:
    """`device` is the one that trains, which may be another after a resume."""

    def each(items: Any) -> list[Any]:
        return [packed(item, device) for item in items]

    match value:
        case np.generic():
            return {"numpy": np.asarray(value)}
        case None | bool() | int() | float():
            return value
        case str():
            return hide_known(value)
        case Tensor():
            return {"tensor": value.detach().clone(), "trains": value.device == device}
        case np.ndarray() if value.dtype.kind in "biuf":
            return {"array": torch.from_numpy(value.copy())}
        case torch.Size():
            return {"size": list(value)}
        case torch.device():
            return {"place": str(value)}
        case TensorDictBase():
            return {"tensordict": packed(value.to_dict(), device), "size": list(value.batch_size)}
        case deque():
            return {"deque": each(value), "maxlen": value.maxlen}
        case random.Random():
            return {"random": value.getstate()}
        case np.random.Generator():
            return {"numpy_random": packed(value.bit_generator.state, device)}
        case torch.Generator():
            return {"torch_random": value.get_state(), "device": str(value.device)}
        case dict() if type(value) in (dict, OrderedDict, Counter, defaultdict):
            return {"dict": [each(pair) for pair in value.items()]} | _kind_of(value)
        case list() | tuple() | set() if type(value) in (list, tuple, set):
            return {type(value).__name__: each(value)}
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return {"state": packed(value.state_dict(), device)}
    raise UnsavableError(value)


def unpacked(stored: Any, device: torch.device, into: Any = None) -> Any:
    """A value is loaded `into` the old one where it can be, since others may hold that."""

    def each(items: list[Any]) -> list[Any]:
        olds = list(into) if isinstance(into, list | tuple) else []
        return [
            unpacked(x, device, olds[n] if n < len(olds) else None) for n, x in enumerate(items)
        ]

    match stored:
        case str():
            return reveal(stored)
        case {"tensor": tensor, "trains": trains}:
            if (
                isinstance(into, Tensor)
                and into.shape == tensor.shape
                and into.dtype == tensor.dtype
            ):
                into.detach().copy_(tensor)
                return into
            return tensor.to(device if trains else "cpu", copy=True)
        case {"tensordict": entries, "size": size}:
            return TensorDict(unpacked(entries, device), size)
        case {"size": size}:
            return torch.Size(size)
        case {"place": place}:
            return device if place != "cpu" else torch.device(place)
        case {"array": tensor}:
            return tensor.numpy().copy()
        case {"numpy": scalar}:
            return scalar[()]
        case {"deque": items, "maxlen": maxlen}:
            return deque(each(items), maxlen)
        case {"random": state}:
            (python := random.Random()).setstate(state)
            return python
        case {"numpy_random": state}:
            state = unpacked(state, device)
            (bits := getattr(np.random, state["bit_generator"])()).state = state
            return np.random.Generator(bits)
        case {"torch_random": state, "device": place}:
            return torch.Generator(place).set_state(state.clone())
        case {"dict": pairs}:
            new = into if isinstance(into, dict) else _KINDS.get(stored.get("kind"), dict)()
            old, make = dict(new), getattr(new, "default_factory", None) or (lambda: None)
            new.clear()  # and not replaced, so that a defaultdict stays one
            for key, item in pairs:
                key = unpacked(key, device)
                new[key] = unpacked(item, device, old[key] if key in old else make())
            return new
        case {"list": items}:
            return each(items)
        case {"tuple": items}:
            return tuple(each(items))
        case {"set": items}:
            return set(each(items))
        case {"state": state}:
            if into is None:
                raise ValueError("an object with a state_dict has to be made before it is loaded")
            into.load_state_dict(unpacked(state, device))
            return into
    return stored


def _kind_of(mapping: dict[Any, Any]) -> dict[str, str]:
    """Notes a dict's class, for a dict that is made in training and can't be loaded into."""
    if isinstance(mapping, defaultdict):
        return {"kind": f"defaultdict({getattr(mapping.default_factory, '__name__', '')})"}
    return {} if type(mapping) is dict else {"kind": type(mapping).__name__}
