"""Adam for one block of stacked weights at a time.

A step of the whole stack would move the other blocks by their momentum, and count as their step.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.optim import Adam

BLOCK_STEPS = "block_steps"


class BlockAdam:
    """A block's state is a view of the whole optimizer's, which is saved and repartitioned."""

    def __init__(self, whole: Adam, make: Callable[[Sequence[Tensor]], Adam]) -> None:
        self._whole, self._make = whole, make
        self._weights: list[Tensor] = whole.param_groups[0]["params"]
        self._optimizers: dict[int, Adam] = {}
        moments = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * whole.defaults["amsgrad"]]
        for weight in self._weights:
            state = whole.state[weight]
            steps = state.setdefault("step", weight.new_zeros(()))
            state.setdefault(BLOCK_STEPS, steps.to(weight.device).repeat(len(weight)))
            for name in moments:
                state.setdefault(name, torch.zeros_like(weight))

    def of(self, block: int) -> Adam:
        """With the block's part of the present gradients."""
        if block not in self._optimizers:
            parts = [weight.detach()[block] for weight in self._weights]
            self._optimizers[block] = optimizer = self._make(parts)
            for weight, part in zip(self._weights, parts, strict=True):
                own = {k: x[block] for k, x in self._whole.state[weight].items() if k != "step"}
                optimizer.state[part] = own | {"step": own[BLOCK_STEPS]}
        optimizer = self._optimizers[block]
        for weight, part in zip(self._weights, optimizer.param_groups[0]["params"], strict=True):
            part.grad = None if weight.grad is None else weight.grad[block]
        return optimizer
