"""Action masks that a TorchRL env sets on its specs, with `update_mask`."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torchrl.data import MultiCategorical, OneHot, Stacked, StackedComposite

from marltui.learner.envs.torchrl_specs import flat

Place = tuple[str, int, str]
"""A group, an agent's position in it, and the name of one of its actions."""


def masks_in(
    sources: Sequence[Sequence[Any]], groups: Collection[str], n_envs: int
) -> dict[Place, Tensor]:
    """Returns `[envs, flags]`. A source has the whole batch's action spec, or one for each env."""
    masks: dict[Place, Tensor] = {}
    for specs in sources:
        found = [dict(_masks_of(spec, groups)) for spec in specs]
        for place, like in {at: x for own in found for at, x in own.items()}.items():
            each = [own[place] if place in own else torch.ones_like(like) for own in found]
            flags = torch.stack(each).bool().reshape(n_envs, -1)
            masks[place] = flags & masks[place].to(flags.device) if place in masks else flags
    return masks


def _masks_of(spec: Any, groups: Collection[str]) -> Iterator[tuple[Place, Tensor]]:
    for group in (x for x in groups if x in spec):
        own, agents = spec[group], spec[group].ndim - 1
        leaves = {} if isinstance(own, StackedComposite) else flat(own)
        if not leaves or any(isinstance(x, Stacked) for x in leaves.values()):  # agents differ
            for position, part in enumerate(own.unbind(agents)):
                yield from (((group, position, name), x) for name, x in _expanded(flat(part)))
            continue
        for name, mask in _expanded(leaves):
            yield from (((group, n, name), x) for n, x in enumerate(mask.unbind(agents)))


def _expanded(leaves: dict[str, Any]) -> Iterator[tuple[str, Tensor]]:
    for name, spec in leaves.items():
        if (mask := getattr(spec, "mask", None)) is not None:
            shape = spec.shape[:-1] if isinstance(spec, OneHot | MultiCategorical) else spec.shape
            yield name, mask.expand(*shape, mask.shape[-1])
