"""A group's action space: continuous vectors and discrete choices, in any mixture."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from marltui.errors import UsageError
from marltui.learner.envs.spec import Box, Choice, GroupSpec
from marltui.learner.tensors import Tensors

MOST_COMBINATIONS = 4096


class Bounds(NamedTuple):
    low: Tensor
    high: Tensor
    bounded: bool


class ActionSpace:
    def __init__(self, spec: GroupSpec, device: torch.device) -> None:
        self._group = spec.name
        self.choices = {n: head.size for n, head in spec.action.items() if isinstance(head, Choice)}
        self.boxes = {}
        for name, head in spec.action.items():
            if isinstance(head, Box):
                low, high = (torch.tensor(x, device=device) for x in (head.low, head.high))
                self.boxes[name] = Bounds(low, high, bool(np.isfinite(head.high - head.low).all()))
        self.n_continuous = sum(box.low.shape[-1] for box in self.boxes.values())

    def allowed(self, action_mask: Tensor) -> Tensors:
        """Each choice's part of a view's mask. One that allows nothing is taken to allow all."""
        sizes = list(self.choices.values())
        if not action_mask.shape[-1]:
            action_mask = action_mask.new_ones(*action_mask.shape[:-1], sum(sizes))
        parts = zip(self.choices, action_mask.split(sizes, -1) if sizes else (), strict=True)
        return {name: part | ~part.any(-1, keepdim=True) for name, part in parts}

    def vector(self, action: Tensors) -> Tensor:
        """The continuous parts side by side. Of width 0 if there are none."""
        if not self.boxes:
            return next(iter(action.values()))[..., None][..., :0].float()
        return torch.cat([action[name] for name in self.boxes], -1)

    def random(self, action_mask: Tensor) -> Tensors:
        """Uniform over what is allowed, and normal in an unbounded box."""
        action = {}
        for name, box in self.boxes.items():
            blank = box.low.expand(*action_mask.shape[:-1], -1)
            uniform = torch.lerp(box.low, box.high, torch.rand_like(blank))
            action[name] = uniform if box.bounded else torch.randn_like(blank).clamp(*box[:2])
        for name, allowed in self.allowed(action_mask).items():
            action[name] = (torch.rand_like(allowed, dtype=torch.float) + allowed).argmax(-1)
        return action

    # A Q-function gives a value for each combination of an agent's choices.

    def count_combinations(self) -> int:
        if (count := math.prod(self.choices.values())) > MOST_COMBINATIONS:
            raise UsageError(
                f"The discrete actions of group {self._group} have {count} combinations, and a "
                f"Q-function takes at most {MOST_COMBINATIONS}. Use ippo or mappo."
            )
        return count

    def combination(self, action: Tensors) -> Tensor:
        """`[..., agents]`. Without choices, there is just combination 0."""
        index = torch.zeros_like(self.vector(action).sum(-1), dtype=torch.long)
        for name, size in self.choices.items():
            index = index * size + action[name]
        return index

    def from_combination(self, index: Tensor) -> Tensors:
        action = {}
        for name, size in reversed(self.choices.items()):
            index, action[name] = index // size, index % size
        return {name: action[name] for name in self.choices}

    def allowed_combinations(self, action_mask: Tensor) -> Tensor:
        joint = action_mask.new_ones(*action_mask.shape[:-1], 1)
        for allowed in self.allowed(action_mask).values():
            joint = (joint[..., :, None] & allowed[..., None, :]).flatten(-2)
        return joint
