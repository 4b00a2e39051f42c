"""A callback's packed state without what is still as its constructor made it.

That may have been read from a private file, and a fork or a resume may build it otherwise.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import torch

_ABSENT = object()


def same(one: Any, other: Any) -> bool:
    match one, other:
        case torch.Tensor(), torch.Tensor():
            return one.dtype == other.dtype and one.cpu().equal(other.cpu())
        case np.ndarray(), np.ndarray():
            return np.array_equal(one, other)
        case dict(), dict():
            return one.keys() == other.keys() and all(same(x, other[k]) for k, x in one.items())
        case list(), list():
            return len(one) == len(other) and all(map(same, one, other))
    return type(one) is type(other) and bool(one == other or (one != one and other != other))


def without_built(state: Any, built: Any) -> Any:
    match state:
        case {"state": _}:  # its weights may be random, and a fork may have another seed
            return state
        case _ if same(state, built):
            return {"as_built": True}
        case {"dict": pairs}:
            old = _entries(built)
            return state | {"dict": [[key, without_built(x, old[repr(key)])] for key, x in pairs]}
    return state


def with_built(state: Any, built: Any) -> Any:
    """Raises `KeyError` if it refers to something that the constructor no longer makes."""
    match state:
        case {"as_built": True} if built is _ABSENT:
            raise KeyError("as_built")
        case {"as_built": True}:
            return built
        case {"dict": pairs}:
            old = _entries(built)
            return state | {"dict": [[key, with_built(x, old[repr(key)])] for key, x in pairs]}
    return state


def _entries(built: Any) -> defaultdict[str, Any]:
    """By each key's `repr`, since a packed key may not be hashable."""
    pairs = built.get("dict", ()) if isinstance(built, dict) else ()
    return defaultdict(lambda: _ABSENT, {repr(key): value for key, value in pairs})
