"""What a critic's outputs stand for, so that they can stay small however large the returns are."""

import torch
from torch import Tensor

from marltui.learner.tensors import masked_mean

# To give outputs that spread much wider, a critic saturates its last hidden layer.
WIDEST_SPREAD = 0.25
# The share of the way that the scale goes towards each batch's.
RATE = 0.3


class ValueScale:
    def __init__(self, device: torch.device) -> None:
        self.centre_and_unit = torch.tensor([0.0, 1.0], device=device)

    def values(self, outputs: Tensor) -> Tensor:
        centre, unit = self.centre_and_unit.unbind()
        return centre + unit * outputs

    def outputs(self, values: Tensor) -> Tensor:
        centre, unit = self.centre_and_unit.unbind()
        return (values - centre) / unit

    def follow(self, values: Tensor, live: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the factor and the shift with which old outputs would keep their values."""
        centre, unit = self.centre_and_unit.clone().unbind()
        mean = masked_mean(values, live)
        spread = masked_mean((values - mean).square(), live).sqrt().clamp_min(WIDEST_SPREAD)
        # A centre that moves disturbs the critic, so it stays put while the mean is small.
        wanted = torch.stack([mean - mean.clamp(-spread, spread), spread / WIDEST_SPREAD])
        usable = wanted.isfinite().all() & live.any()
        self.centre_and_unit.lerp_(wanted.where(usable, self.centre_and_unit), RATE)
        return unit / self.centre_and_unit[1], self.outputs(centre)
