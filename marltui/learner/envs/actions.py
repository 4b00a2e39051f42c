"""A group's action space: continuous vectors and discrete choices, in any mixture."""

import math
from functools import reduce
from statistics import mean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from marltui.errors import UsageError
from marltui.learner import noise
from marltui.learner.envs.spec import Box, Choice, GroupSpec
from marltui.learner.tensors import Tensors

MOST_COMBINATIONS = 4096


class Bounds(NamedTuple):
    low: Tensor
    high: Tensor
    bounded: bool
    free: Tensor | None = None
    """False where the bounds are equal, as they are for padding. None if all bounds differ."""


class ActionSpace:
    def __init__(self, spec: GroupSpec, device: torch.device) -> None:
        self._group, self._heads, self.device = spec.name, spec.action, device
        self.choices = spec.choices
        self.boxes = {}
        for name, head in spec.action.items():
            if isinstance(head, Box):
                low, high = (torch.tensor(x, device=device) for x in (head.low, head.high))
                free = low < high if (head.low == head.high).any() else None
                bounded = bool(np.isfinite(head.high - head.low).all())
                self.boxes[name] = Bounds(low, high, bounded, free)
        own = spec.own_actions()
        self._own = None if own.all() else torch.tensor(own, device=device)
        self.n_continuous = sum(box.low.shape[-1] for box in self.boxes.values())
        # The next three are means over the group's agents.
        heads = [each.action.values() for each in spec.own.values()]
        boxes = [[x for x in each if isinstance(x, Box)] for each in heads]
        sizes = [[x.size for x in each if isinstance(x, Choice)] for each in heads]
        self.n_free = mean(sum(int((x.low < x.high).sum()) for x in each) for each in boxes)
        """How many continuous parts an agent has whose bounds differ."""
        self.log_half_ranges = mean(sum(map(_log_half_ranges, each)) for each in boxes)
        """What an agent's bounds add to the entropy of the same policy between -1 and 1."""
        self.most_entropy = mean(math.log(math.prod(each)) for each in sizes)
        """The largest entropy that an agent's choices can have."""
        self.n_encoded = spec.n_encoded

    def allowed(self, action_mask: Tensor) -> Tensors:
        """Splits a view's mask by choice. A part that allows nothing is taken to allow all."""
        sizes = list(self.choices.values())
        if not action_mask.shape[-1]:
            action_mask = action_mask.new_ones(*action_mask.shape[:-1], sum(sizes))
        if self._own is not None:
            parts = (action_mask & self._own).split(sizes, -1)
            pairs = zip(self.choices, parts, self._own.split(sizes, -1), strict=True)
            return {name: part | own & ~part.any(-1, keepdim=True) for name, part, own in pairs}
        by_name = zip(self.choices, action_mask.split(sizes, -1) if sizes else (), strict=True)
        return {name: part | ~part.any(-1, keepdim=True) for name, part in by_name}

    def vector(self, action: Tensors) -> Tensor:
        """Returns the continuous parts side by side. The width is 0 if there are none."""
        if not self.boxes:
            return next(iter(action.values()))[..., None][..., :0].float()
        return torch.cat([action[name] for name in self.boxes], -1)

    def encode(self, action: Tensors) -> Tensor:
        """The continuous parts, and then each choice as one-hot: `[..., n_encoded]`."""
        parts = [self.vector(action)]
        for name, size in self.choices.items():
            each = torch.arange(size, device=action[name].device)
            parts.append((action[name][..., None] == each).float())
        return torch.cat(parts, -1)

    def from_vector(self, vector: Tensor) -> Tensors:
        """The inverse of `vector`."""
        parts = vector.split([box.low.shape[-1] for box in self.boxes.values()], -1)
        return dict(zip(self.boxes, parts, strict=True))

    def checked(self, chosen: object, alive: Tensor, chooser: str) -> tuple[Tensors, Tensor | None]:
        """Checks what an algorithm's `choose` returned, and puts the heads in order."""
        if not (isinstance(chosen, tuple) and len(chosen) == 2 and isinstance(chosen[0], dict)):
            raise UsageError(f"{chooser}.choose() should return (action, log_prob or None).")
        action, log_prob = chosen
        for name, head in self._heads.items():
            shape = [*alive.shape, head.size] if isinstance(head, Box) else [*alive.shape]
            wanted = (shape, torch.float32 if isinstance(head, Box) else torch.int64)
            given = ([*action[name].shape], action[name].dtype) if name in action else "missing"
            if given != wanted:
                raise UsageError(
                    f"In what {chooser}.choose() returned, action[{name!r}] is {given}. For {head} "
                    f"it should be {wanted}."
                )
        return {name: action[name] for name in self._heads}, log_prob

    def random(self, action_mask: Tensor) -> Tensors:
        """Draws uniformly from the allowed actions, and from a normal in an unbounded box."""
        action = {}
        for name, box in self.boxes.items():
            blank = box.low.expand(*action_mask.shape[:-1], -1)
            uniform = torch.lerp(box.low, box.high, noise.uniform(blank))
            action[name] = uniform if box.bounded else noise.normal(blank).clamp(*box[:2])
        for name, allowed in self.allowed(action_mask).items():
            action[name] = (noise.uniform(allowed.float()) + allowed).argmax(-1)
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
        """Numbers each agent's combination of choices. Without choices, the number is 0."""
        index = torch.zeros_like(self.vector(action).sum(-1), dtype=torch.long)
        for name, size in self.choices.items():
            index = index * size + action[name]
        return index

    def one_hot_combination(self, encoded: Tensor) -> Tensor:
        """`combination` of an encoded action, as a one-hot that gradients pass through."""
        _, *one_hots = torch.split(encoded, [self.n_continuous, *self.choices.values()], -1)
        return reduce(lambda x, y: (x[..., None] * y[..., None, :]).flatten(-2), one_hots)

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


def _log_half_ranges(box: Box) -> float:
    ranges = box.high - box.low
    return float(np.log(ranges[np.isfinite(ranges) & (ranges > 0)] / 2).sum())
