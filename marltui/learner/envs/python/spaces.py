"""Gymnasium's spaces and their values, in the learner's terms."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from marltui.errors import MarltuiError, UsageError
from marltui.learner.envs.spec import Box, Choice, Heads

Arrays = dict[str, NDArray[Any]]

MASK = "action_mask"


def _parts(space: Space[Any], name: str) -> Iterator[tuple[Any, str, Space[Any]]]:
    """Each part of a Dict or a Tuple: its key, its dotted name and its space."""
    inner = getattr(space, "spaces", ())
    for key, part in inner.items() if isinstance(inner, Mapping) else enumerate(inner):
        yield key, f"{name}.{key}", part


def _is_nested(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Dict | spaces.Tuple)


def _is_pixels(space: Space[Any]) -> bool:
    is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.max() == 255
    return bool(is_bytes) and len(space.shape or ()) > 1


def blank_observation(space: Space[Any], name: str = "observation") -> Arrays:
    """Zeros, with the names, shapes and types that `read_observation` gives."""
    if _is_nested(space):
        parts = [blank_observation(s, path) for key, path, s in _parts(space, name) if key != MASK]
        return {path: array for part in parts for path, array in part.items()}
    if isinstance(space, spaces.Box):
        if _is_pixels(space):
            return {name: np.atleast_3d(np.zeros(space.shape, np.uint8))}
        return {name: np.zeros(space.shape or (1,), np.float32)}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return {name: np.zeros(spaces.flatdim(space), np.float32)}
    raise UsageError(f"The {name} is a {space}, which isn't supported.")


def read_observation(space: Space[Any], value: Any, name: str = "observation") -> Arrays:
    """Discrete values become one-hot."""
    if _is_nested(space):
        parts = [read_observation(s, value[k], at) for k, at, s in _parts(space, name) if k != MASK]
        return {path: array for part in parts for path, array in part.items()}
    if not isinstance(space, spaces.Box):
        return {name: np.asarray(spaces.flatten(space, value))}
    array = np.asarray(value)
    if array.shape != space.shape and not array.size == spaces.flatdim(space) == 1:
        raise MarltuiError(
            f"The env's {name} has shape {array.shape}; its space says {space.shape}."
        )
    return {name: np.atleast_3d(array) if _is_pixels(space) else array}


def heads_of(space: Space[Any], name: str = "action") -> Heads:
    if _is_nested(space):
        parts = [heads_of(part, path) for _, path, part in _parts(space, name)]
        return {path: head for part in parts for path, head in part.items()}
    if isinstance(space, spaces.Discrete):
        return {name: Choice(int(space.n))}
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        sizes = np.broadcast_to(getattr(space, "nvec", 2), space.shape).flatten()
        return {f"{name}.{position}": Choice(int(size)) for position, size in enumerate(sizes)}
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return {name: Box(*(x.flatten().astype(np.float32) for x in (space.low, space.high)))}
    raise UsageError(f"The {name} is a {space}, which isn't supported.")


def write_action(space: Any, heads: Arrays, name: str = "action") -> Any:
    """The inverse of `heads_of`, for one agent."""
    if _is_nested(space):
        values = {key: write_action(part, heads, path) for key, path, part in _parts(space, name)}
        return values if isinstance(space, spaces.Dict) else tuple(values.values())
    if isinstance(space, spaces.Discrete):
        return int(heads[name]) + int(space.start)
    if isinstance(space, spaces.Box):
        return heads[name].reshape(space.shape).astype(space.dtype).clip(space.low, space.high)
    chosen = [heads[f"{name}.{position}"] for position in range(int(np.prod(space.shape)))]
    return np.array(chosen, space.dtype).reshape(space.shape) + getattr(space, "start", 0)


def read_mask(space: Space[Any], mask: Any) -> NDArray[np.bool_]:
    """One flag an action, for each discrete head in turn. The mask is flat, or nested likewise."""
    if _is_nested(space) and isinstance(mask, Mapping | tuple):
        by_key = mask if isinstance(mask, Mapping) else dict(enumerate(mask))
        parts = [read_mask(part, by_key.get(key)) for key, _, part in _parts(space, "")]
        return np.concatenate(parts)
    size = sum(head.size for head in heads_of(space).values() if isinstance(head, Choice))
    if mask is None or not size:
        return np.ones(size, bool)
    flags = np.concatenate([np.ravel(part) for part in mask]).astype(bool)
    if len(flags) != size:
        raise MarltuiError(f"The env's action mask has {len(flags)} flags for {size} actions.")
    return flags
