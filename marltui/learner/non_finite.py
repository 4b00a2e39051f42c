"""A NaN or an infinity, and where it first appeared."""

from typing import Any

import torch
from torch import Tensor

from marltui.errors import MarltuiError
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.tensors import Tensors


class NonFiniteError(MarltuiError):
    def __init__(self, group: str, place: str, agents: list[str], batch: Any) -> None:
        """`agents` is empty where the value belongs to none of them. `batch` is what led to it."""
        self.group, self.place, self.agents, self.batch = group, place, agents, batch
        owner = f"{', '.join(agents)} in " if agents else ""
        super().__init__(
            f"A NaN or an infinity first appeared in the {place} of {owner}group {group}."
        )

    @property
    def keys(self) -> list[str]:
        """In the metrics, where the health rules find it."""
        place = self.place.replace("/", ".")
        return [f"non_finite/{self.group}/{place}/{agent}" for agent in self.agents or ["-"]]


def require_finite(spec: GroupSpec, values: Tensors, batch: Any) -> None:
    """Each of the `values` is `[batch, agents, ...]`, or has an agent dimension of 1."""
    floats = {place: x.detach() for place, x in values.items() if x.is_floating_point()}
    # This runs at every step, and a sum is the quickest test.
    if not floats or torch.stack([x.sum() for x in floats.values()]).sum().isfinite():
        return
    for place, tensor in floats.items():
        if (bad := ~tensor.isfinite().transpose(0, 1).flatten(1).all(1)).any():
            raise NonFiniteError(spec.name, place, agents_where(spec, bad), batch)


def agents_where(spec: GroupSpec, mask: Tensor) -> list[str]:
    if len(mask) != len(spec.agents):
        return []
    return [agent for agent, chosen in zip(spec.agents, mask.tolist(), strict=True) if chosen]
