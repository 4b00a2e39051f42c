"""The one form in which the learner sees any environment."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torchrl.data import TensorSpec

from marltui.learner.tensors import Tensors


@dataclass(frozen=True)
class GroupSpec:
    """Each spec's first dimension is the group's agents."""

    name: str
    agents: tuple[str, ...]
    observation: dict[str, TensorSpec]
    action: dict[str, TensorSpec]
    """One entry a head: `Bounded` for a vector, `Categorical` for a choice."""


class View(NamedTuple):
    """What a group's agents have before them. Tensors are `[..., agents, ...]`."""

    observation: Tensors
    alive: Tensor


class Outcome(NamedTuple):
    """What one step did for a group. Tensors are `[envs, agents]`."""

    reward: Tensor
    terminated: Tensor
    """No reward is left to come. A time limit doesn't terminate: its value is bootstrapped."""
    view: View


class GroupedEnv(ABC):
    """A batch of environments, whose agents are in groups."""

    groups: dict[str, GroupSpec]
    n_envs: int
    device: torch.device

    @abstractmethod
    def reset(self, which: Tensor) -> dict[str, View]:
        """Begin new episodes in the envs that the mask selects. Returns every env's view."""

    @abstractmethod
    def step(self, actions: dict[str, Tensors]) -> tuple[dict[str, Outcome], Tensor]:
        """Returns each group's outcome, and a mask of the envs whose episode is over."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...
