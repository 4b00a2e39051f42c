"""TorchRL's specs and tensordicts, in the learner's terms."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchrl.data import (
    Bounded,
    Categorical,
    MultiCategorical,
    MultiOneHot,
    OneHot,
    TensorSpec,
    Unbounded,
)

from marltui.errors import UsageError
from marltui.learner.envs.spec import AgentSpec, Box, Choice, Heads, Shapes
from marltui.learner.tensors import Tensors


def flat(nested: Any) -> dict[str, Any]:
    """A composite's specs or a tensordict's tensors, by their dotted paths."""
    entries = nested.items(include_nested=True, leaves_only=True)
    return {key if isinstance(key, str) else ".".join(key): leaf for key, leaf in entries}


def shapes_of(specs: dict[str, TensorSpec]) -> Shapes:
    return {name: tuple(spec.shape) or (1,) for name, spec in specs.items()}


def agent_spec(observed: dict[str, TensorSpec], acted: dict[str, TensorSpec]) -> AgentSpec:
    heads = {k: head for name, spec in acted.items() for k, head in heads_of(name, spec).items()}
    pixels = frozenset(name for name, spec in observed.items() if spec.dtype == torch.uint8)
    return AgentSpec(shapes_of(observed), heads, pixels)


def as_observation(tensor: Tensor) -> Tensor:
    """Makes a batch float32 unless it is pixels, with a dimension after the envs'."""
    tensor = tensor if tensor.ndim > 1 else tensor[..., None]
    return tensor if tensor.dtype == torch.uint8 else tensor.float()


def action_mask_in(entries: Tensors) -> Tensor | None:
    masks = [x.reshape(len(x), -1) for key, x in entries.items() if key.startswith("action_mask")]
    return torch.cat(masks, -1).bool() if masks else None


def heads_of(name: str, spec: TensorSpec) -> Heads:
    """The heads for one entry of one agent's action."""
    if isinstance(spec, MultiCategorical) or (isinstance(spec, MultiOneHot) and spec.ndim == 1):
        sizes = torch.as_tensor(spec.nvec).flatten()
        return {f"{name}.{n}": Choice(int(size)) for n, size in enumerate(sizes)}
    if isinstance(spec, OneHot) and spec.ndim == 1:
        return {name: Choice(int(spec.n))}
    if isinstance(spec, Categorical):
        count = spec.shape.numel()
        return {name if count == 1 else f"{name}.{n}": Choice(int(spec.n)) for n in range(count)}
    if isinstance(spec, Bounded):
        low, high = (x.expand(spec.shape).flatten().float().cpu() for x in (spec.low, spec.high))
        return {name: Box(low.numpy(), high.numpy())}
    if isinstance(spec, Unbounded) and spec.dtype.is_floating_point:
        high = np.full(spec.shape.numel(), np.inf, np.float32)
        return {name: Box(-high, high)}
    raise UsageError(f"The action {name} is a {type(spec).__name__}, which isn't supported.")


def as_action(name: str, spec: TensorSpec, heads: Tensors) -> Tensor:
    """The inverse of `heads_of`, for one agent in every env."""
    own = heads_of(name, spec) if isinstance(spec, OneHot | Categorical) else {}
    if isinstance(spec, OneHot):
        action = torch.cat(
            [torch.nn.functional.one_hot(heads[k], x.size) for k, x in own.items()], -1
        )
    elif own:
        action = torch.stack([heads[part] for part in own], -1)
    else:
        action = heads[name][:, : spec.shape.numel()]  # without its padding
        action = action if spec.dtype.is_floating_point else action.round()
    action = action.reshape(-1, *spec.shape).to(spec.dtype)
    return action.clamp(spec.low, spec.high) if isinstance(spec, Bounded) else action
