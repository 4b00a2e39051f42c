"""TorchRL's specs and tensordicts, in the learner's terms."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchrl.data import Bounded, Categorical, MultiCategorical, OneHot, TensorSpec, Unbounded

from marltui.errors import UsageError
from marltui.learner.envs.spec import Box, Choice, Heads, Shapes
from marltui.learner.tensors import Tensors


def flat(nested: Any) -> dict[str, Any]:
    """A composite's specs or a tensordict's tensors, by their dotted paths."""
    entries = nested.items(include_nested=True, leaves_only=True)
    return {key if isinstance(key, str) else ".".join(key): leaf for key, leaf in entries}


def shapes_of(specs: dict[str, TensorSpec]) -> Shapes:
    return {name: tuple(spec.shape) or (1,) for name, spec in specs.items()}


def as_observation(tensor: Tensor, n_leading: int) -> Tensor:
    tensor = tensor if tensor.ndim > n_leading else tensor[..., None]
    return tensor if tensor.dtype == torch.uint8 else tensor.float()


def heads_of(name: str, spec: TensorSpec) -> Heads:
    """The heads for one entry of one agent's action."""
    if isinstance(spec, MultiCategorical):
        return {f"{name}.{n}": Choice(int(size)) for n, size in enumerate(spec.nvec.flatten())}
    if isinstance(spec, OneHot) and spec.ndim == 1:
        return {name: Choice(int(spec.n))}
    if isinstance(spec, Categorical):
        count = spec.shape.numel()
        return {name if count == 1 else f"{name}.{n}": Choice(int(spec.n)) for n in range(count)}
    if isinstance(spec, Bounded) and spec.dtype.is_floating_point:
        low, high = (x.expand(spec.shape).flatten().float().cpu() for x in (spec.low, spec.high))
        return {name: Box(low.numpy(), high.numpy())}
    if isinstance(spec, Unbounded) and spec.dtype.is_floating_point:
        high = np.full(spec.shape.numel(), np.inf, np.float32)
        return {name: Box(-high, high)}
    raise UsageError(f"The action {name} is a {type(spec).__name__}, which isn't supported.")


def as_action(name: str, spec: TensorSpec, heads: Tensors) -> Tensor:
    """The inverse of `heads_of`, for one agent in every env."""
    if name not in heads:
        action = torch.stack([heads[part] for part in heads_of(name, spec)], -1)
    elif isinstance(spec, OneHot):
        action = torch.nn.functional.one_hot(heads[name], spec.n)
    else:
        action = heads[name]
    action = action.reshape(-1, *spec.shape).to(spec.dtype)
    return action.clamp(spec.low, spec.high) if isinstance(spec, Bounded) else action
