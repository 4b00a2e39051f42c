"""Gymnasium's spaces and their values, in the learner's terms."""

import math
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from marltui.errors import MarltuiError, UsageError
from marltui.learner.envs.info import dotted_leaves
from marltui.learner.envs.spec import AgentSpec, Box, Choice, Heads

Arrays = dict[str, NDArray[Any]]

MASK = "action_mask"
# A Box of whole numbers is a choice among them up to this many, and past that is rounded.
MOST_WHOLE_NUMBERS = 256


def _parts(space: Space[Any], name: str) -> Iterator[tuple[Any, str, Space[Any]]]:
    """Each part of a Dict or a Tuple: its key, its dotted name and its space."""
    inner = getattr(space, "spaces", ())
    for key, part in inner.items() if isinstance(inner, Mapping) else enumerate(inner):
        yield key, f"{name}.{key}", part


def _is_nested(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Dict | spaces.Tuple)


def _is_pixels(box: spaces.Box) -> bool:
    return box.dtype == np.uint8 and len(box.shape) > 1 and bool(box.high.max(initial=0) == 255)


def _unsupported(space: Any, name: str) -> UsageError:
    if type(space).__module__.startswith("gym."):
        return UsageError(f"{name} has a space of the old Gym, {space}. Use gymnasium.spaces.")
    if not isinstance(space, Space):
        return UsageError(f"{name} has a {type(space).__name__} where a Gymnasium space should be.")
    return UsageError(f"{name} is a {type(space).__name__}, which has no fixed size for a network.")


def blank_observation(space: Space[Any], name: str = "observation") -> Arrays:
    """Zeros, with the names, shapes and types that `read_observation` gives."""
    if _is_nested(space):
        parts = [blank_observation(s, path) for key, path, s in _parts(space, name) if key != MASK]
        return {path: array for part in parts for path, array in part.items()}
    if isinstance(space, spaces.Box):
        if _is_pixels(space):
            return {name: np.atleast_3d(np.zeros(space.shape, np.uint8))}
        return {name: np.zeros(space.shape or (1,), np.float32)} if 0 not in space.shape else {}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return {name: np.zeros(spaces.flatdim(space), np.float32)}
    raise _unsupported(space, name)


def agent_spec(agent: Any, sees: Space[Any], does: Space[Any]) -> AgentSpec:
    with about(agent):
        blank, heads = blank_observation(sees), heads_of(does)
    pixels = frozenset(key for key, array in blank.items() if array.dtype == np.uint8)
    return AgentSpec({key: array.shape for key, array in blank.items()}, heads, pixels)


@contextmanager
def about(agent: Any) -> Iterator[None]:
    try:
        yield
    except MarltuiError as error:
        raise type(error)(f"{agent}'s {error}") from None


def plain_shape(space: Space[Any]) -> tuple[int, ...] | None:
    """Returns the shape of a space whose values need no conversion, and else None."""
    is_plain = isinstance(space, spaces.Box) and not _is_pixels(space) and all(space.shape)
    return space.shape if is_plain else None


def first_action(space: Space[Any]) -> int | None:
    """Returns what choice 0 stands for in a Discrete space, and None for any other."""
    return int(space.start) if isinstance(space, spaces.Discrete) else None


def without_mask(space: Space[Any], value: Any) -> Any:
    """PettingZoo lets a mask come beside an observation whose space says nothing of it."""
    beside = isinstance(value, Mapping) and MASK in value and "observation" in value
    declared = isinstance(space, spaces.Dict) and "observation" in space.spaces
    return value["observation"] if beside and not declared else value


def read_observation(space: Space[Any], value: Any, name: str = "observation") -> Arrays:
    """Discrete values become one-hot."""
    if _is_nested(space):
        arrays: Arrays = {}
        for key, path, part in _parts(space, name):
            if key != MASK:
                try:
                    entry = value[key]
                except (KeyError, IndexError, TypeError):
                    raise MarltuiError(f"{path} is missing, and its space says {part}.") from None
                arrays |= read_observation(part, entry, path)
        return arrays
    try:
        array = np.asarray(value)
    except ValueError:  # rows of unequal length
        array = np.asarray(None)
    shape = space.shape or ()
    if array.dtype.kind not in "biuf":
        raise MarltuiError(f"{name} is {reprlib.repr(value)}, and its space says {space}.")
    if array.shape != shape and not array.size == math.prod(shape) == 1:
        raise MarltuiError(f"{name} has shape {array.shape}, and its space says {shape}.")
    if isinstance(space, spaces.Box):
        return {name: np.atleast_3d(array) if _is_pixels(space) else array} if array.size else {}
    return {name: _one_hot(space, array, name)}


def _one_hot(space: Any, array: NDArray[Any], name: str) -> NDArray[Any]:
    is_binary = isinstance(space, spaces.MultiBinary)
    sizes = 2 if is_binary else np.ravel(space.nvec if hasattr(space, "nvec") else space.n)
    given = array.ravel() - np.ravel(getattr(space, "start", 0))
    if not ((given >= 0) & (given < sizes) & (given % 1 == 0)).all():
        raise MarltuiError(
            f"{name} is {reprlib.repr(array.tolist())}, which is outside its space, {space}."
        )
    if is_binary:
        return given  # type: ignore[no-any-return]
    ones = np.zeros(np.sum(sizes), np.float32)
    ones[np.cumsum(sizes) - sizes + given.astype(int)] = 1
    return ones


def out_of_bounds(space: Space[Any], value: Any, name: str = "observation") -> Iterator[str]:
    """Describes the values outside their Box. A network can take them, so they are no error."""
    if _is_nested(space):
        for key, path, part in _parts(space, name):
            yield from out_of_bounds(part, value[key], path) if key != MASK else ()
    elif isinstance(space, spaces.Box):
        array = np.asarray(value).reshape(space.shape).astype(np.float32)
        low, high = space.low.astype(np.float32), space.high.astype(np.float32)
        if (outside := (array < low) | (array > high)).any():
            found, least, most = (x[outside][0] for x in (array, low, high))
            yield f"{name} has {found:g} where its space says {least:g} to {most:g}"


def _options(space: Any) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """Each part's first option and its number of them, for an array of choices."""
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.nvec
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, int), np.full(space.shape, 2)
    if isinstance(space, spaces.Box) and not np.issubdtype(space.dtype, np.floating):
        sizes = space.high.astype(float) - space.low + 1
        if (sizes <= MOST_WHOLE_NUMBERS).all():
            return space.low, sizes.astype(int)
    return None


def heads_of(space: Space[Any], name: str = "action") -> Heads:
    if _is_nested(space):
        parts = [heads_of(part, path) for _, path, part in _parts(space, name)]
        return {path: head for part in parts for path, head in part.items()}
    if isinstance(space, spaces.Discrete):
        return {name: Choice(int(space.n))}
    if options := _options(space):
        return {f"{name}.{n}": Choice(int(size)) for n, size in enumerate(options[1].flat)}
    if isinstance(space, spaces.Box):
        return {name: Box(*(x.flatten().astype(np.float32) for x in (space.low, space.high)))}
    raise _unsupported(space, name)


def write_action(space: Any, heads: Arrays, name: str = "action") -> Any:
    """The inverse of `heads_of`, for one agent. Padding is dropped."""
    if _is_nested(space):
        values = {key: write_action(part, heads, path) for key, path, part in _parts(space, name)}
        return values if isinstance(space, spaces.Dict) else tuple(values.values())
    if isinstance(space, spaces.Discrete):
        return int(heads[name]) + int(space.start)
    size = math.prod(space.shape)
    if options := _options(space):
        chosen = np.reshape([heads[f"{name}.{position}"] for position in range(size)], space.shape)
        return np.asarray(chosen + options[0], space.dtype)
    vector = heads[name][:size].reshape(space.shape)
    vector = vector if space.dtype.kind == "f" else vector.round().clip(space.low, space.high)
    return np.asarray(vector.astype(space.dtype).clip(space.low, space.high))


def read_mask(space: Space[Any], mask: Any) -> NDArray[np.bool_]:
    """One flag an action, for each discrete head in turn. The mask is flat, or nested likewise."""
    if _is_nested(space) and isinstance(mask, Mapping | tuple):
        by_key = mask if isinstance(mask, Mapping) else dict(enumerate(mask))
        parts = [read_mask(part, by_key.get(key)) for key, _, part in _parts(space, "")]
        return np.concatenate(parts)
    size = sum(head.size for head in heads_of(space).values() if isinstance(head, Choice))
    if mask is None or not size:
        return np.ones(size, bool)
    ragged = isinstance(mask, list | tuple) and len(mask)
    flags = np.concatenate([np.ravel(part) for part in (mask if ragged else [mask])]).astype(bool)
    if len(flags) != size:
        raise MarltuiError(f"action_mask has {len(flags)} flags, and {space} has {size} actions.")
    return flags


def read_state(state: Any) -> Arrays:
    """The state is an array, or a dict of them."""
    arrays = {}
    for name, part in dotted_leaves(state, "state"):
        try:
            array = np.atleast_1d(part)
            is_pixels = array.dtype == np.uint8 and array.ndim == 3
            arrays[name] = array.astype(np.uint8 if is_pixels else np.float32)
        except (ValueError, TypeError):
            raise MarltuiError(
                f"The env's {name} is {reprlib.repr(part)}, and not an array of numbers. To train "
                "without it, set task.use_state=false."
            ) from None
    return arrays
