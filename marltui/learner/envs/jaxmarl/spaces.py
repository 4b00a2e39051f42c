"""JaxMARL's spaces as Gymnasium's, and their values as the learner's entries and heads."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from marltui.errors import UsageError
from marltui.learner.envs.python.spaces import heads_of


def action_space(declared: Any) -> Space[Any]:
    """By attributes, since envs also use Gymnax's classes and Gymnasium's."""
    if isinstance(parts := getattr(declared, "spaces", None), Mapping):
        return spaces.Dict([(key, action_space(part)) for key, part in parts.items()])
    if parts is not None:
        return spaces.Tuple(map(action_space, parts))
    if (choices := _choices(declared)) is not None:
        return choices
    if not hasattr(declared, "low"):
        raise UsageError(f"action has a {type(declared).__name__} where a space should be.")
    low, high = (np.broadcast_to(x, declared.shape) for x in (declared.low, declared.high))
    return spaces.Box(low.astype(declared.dtype), high.astype(declared.dtype), dtype=declared.dtype)


def observation_space(declared: Any, given: Any) -> Space[Any]:
    """Shapes are those that the env really gives, since several of JaxMARL's declare others."""
    parts = getattr(declared, "spaces", None)
    if isinstance(given, Mapping):
        named = parts if isinstance(parts, Mapping) else {}
        return spaces.Dict({k: observation_space(named.get(k), x) for k, x in given.items()})
    if isinstance(given, tuple | list):
        listed = parts if isinstance(parts, tuple | list) else [None] * len(given)
        return spaces.Tuple(map(observation_space, listed, given))
    if (choices := _choices(declared)) is not None and choices.shape == given.shape:
        return choices
    if given.dtype == np.uint8 and given.ndim == 3 and np.max(getattr(declared, "high", 0)) == 255:
        return spaces.Box(0, 255, given.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, given.shape)


def _choices(declared: Any) -> Space[Any] | None:
    sizes = getattr(declared, "num_categories", getattr(declared, "nvec", None))
    if sizes is not None:
        return spaces.MultiDiscrete(np.asarray(sizes))
    return spaces.Discrete(int(declared.n)) if hasattr(declared, "n") else None


def read_observation(space: Any, value: Any, name: str = "observation") -> dict[str, Any]:
    """As the function of the same name for Python's simulators."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = (read_observation(x, value[key], f"{name}.{key}") for key, x in _parts(space))
        return {k: x for part in parts for k, x in part.items() if not k.endswith(".action_mask")}
    if isinstance(space, spaces.Box):
        return {name: jnp.atleast_1d(value).astype(space.dtype)} if value.size else {}
    sizes = np.ravel(space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n)
    return {name: jnp.concatenate([*map(jax.nn.one_hot, jnp.ravel(value), sizes)])}


def write_action(space: Any, heads: Mapping[str, Any], name: str = "action") -> Any:
    """For one agent. Padding is dropped."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        values = {key: write_action(x, heads, f"{name}.{key}") for key, x in _parts(space)}
        return values if isinstance(space, spaces.Dict) else tuple(values.values())
    if isinstance(space, spaces.Discrete):
        return heads[name]
    size = math.prod(space.shape)
    if name not in heads_of(space, name):
        chosen = jnp.stack([heads[f"{name}.{n}"] for n in range(size)]).reshape(space.shape)
        return chosen + getattr(space, "low", 0)
    vector = heads[name][:size].reshape(space.shape).clip(space.low, space.high)
    return vector if space.dtype.kind == "f" else vector.round().astype(int)


def _parts(space: Any) -> Any:
    return space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
