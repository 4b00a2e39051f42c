"""Putting the agents of `[batch, time, agents, ...]` side by side, for a centralised network."""

import torch
from torch import Tensor

from marltui.learner.tensors import only_where


def join_agents(tensor: Tensor, alive: Tensor) -> Tensor:
    """The live agents side by side in the last dimension, which for images is the channels."""
    return only_where(alive, tensor).movedim(2, -2).flatten(-2).unsqueeze(2)


def join_from_each(tensor: Tensor, alive: Tensor) -> Tensor:
    """As `join_agents`, for each agent: itself first, and the others in turn from there."""
    joined, width = join_agents(tensor, alive).squeeze(2), tensor.shape[-1]
    twice = torch.cat([joined, joined[..., :-width]], -1)
    return twice.unfold(-1, joined.shape[-1], width).movedim(-2, 2)


def join_partners(values: Tensor, alive: Tensor) -> Tensor:
    """As `join_agents`, for each agent, with zeros in its own place."""
    others = 1 - torch.eye(alive.shape[-1], device=values.device)
    return join_agents(values, alive) * others.repeat_interleave(values.shape[-1], -1)
