"""Running statistics that are part of a network, and so of its checkpoints and its exports.

TorchRL's `VecNorm` transforms an env. Replay would then hold values on outdated scales.
"""

import torch
from torch import Tensor, nn

from marltui.learner.envs.spec import Shapes
from marltui.learner.tensors import Tensors, move, only_where

# A feature that has hardly varied yet is magnified a hundred times at most, and then clipped.
LEAST_VARIANCE, CLIP = 1e-4, 10.0


class Moments(nn.Module):
    """The mean and variance of all that it has been shown. Before that, 0 and 1."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))

    @torch.no_grad()
    def add(self, values: Tensor, counted: Tensor) -> None:
        """The mask covers the leading dimensions."""
        values, counted = move((values, counted), self.mean.device)
        count = counted.sum() * (values.shape[counted.ndim : -1].numel())
        values = only_where(counted, values)
        mean = values.flatten(0, -2).sum(0) / count.clamp_min(1)
        squares = only_where(counted, values - mean).square().flatten(0, -2).sum(0)
        self.count += count
        share, shift = count / self.count.clamp_min(1), mean - self.mean
        self.variance.lerp_(squares / count.clamp_min(1), share)
        self.variance += share * (1 - share) * shift.square()
        self.mean += share * shift


class Normaliser(nn.Module):
    """Standardises entries along their last dimension, so the items of a set are treated alike."""

    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        self._names = list(shapes)
        self.moments = nn.ModuleList(Moments(shape[-1]) for shape in shapes.values())

    def forward(self, entries: Tensors) -> Tensors:
        standardised = dict(entries)
        for name, seen in self._taken(entries):
            scaled = (entries[name] - seen.mean) / (seen.variance + LEAST_VARIANCE).sqrt()
            standardised[name] = scaled.clamp(-CLIP, CLIP)
        return standardised

    def add(self, entries: Tensors, counted: Tensor) -> None:
        for name, seen in self._taken(entries):
            seen.add(entries[name], counted)

    def _taken(self, entries: Tensors) -> list[tuple[str, Moments]]:
        """Pixels have a scale already."""
        pairs = zip(self._names, self.moments, strict=False)
        return [(name, x) for name, x in pairs if entries[name].is_floating_point()]  # type: ignore[misc]
