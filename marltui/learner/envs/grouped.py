"""The one form in which the learner sees any environment."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from marltui.config.tasks import TaskConfig
from marltui.learner.envs.info import numbers_in
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.tensors import Tensors


class View(NamedTuple):
    """What a group's agents have before them. Tensors are `[..., agents, ...]`."""

    observation: Tensors
    alive: Tensor
    """Where it is false, the agent's other entries are padding."""
    action_mask: Tensor
    """The allowed actions of each discrete head in turn. Of width 0 if the env never masks."""
    state: Tensors
    """The global state, with an agent dimension of 1."""


class Outcome(NamedTuple):
    """What one step did for a group. Tensors are `[envs, agents]`."""

    reward: Tensor
    terminated: Tensor
    """No reward is left to come. A time limit doesn't terminate: its value is bootstrapped."""
    view: View
    info: Tensors
    """The numbers in the agents' `info`, by key. NaN where an agent gave none."""


@dataclass(frozen=True)
class EnvSettings:
    """Everything that an adapter is built from."""

    task: TaskConfig
    n_envs: int
    seed: int
    device: torch.device
    continuous: bool
    """Which kind of action to take from a task that has both."""
    with_state: bool = False
    with_grad: bool = False
    workers: int = 0
    """How many processes may step envs that aren't vectorised. With none, this one does."""


class GroupedEnv(ABC):
    """A batch of environments, whose agents are in groups."""

    groups: dict[str, GroupSpec]

    def __init__(self, settings: EnvSettings) -> None:
        self.n_envs, self.device = settings.n_envs, settings.device

    @abstractmethod
    def reset(self, which: Tensor) -> dict[str, View]:
        """Begin new episodes in the envs that the mask selects. Returns every env's view."""

    def reset_all(self) -> dict[str, View]:
        return self.reset(torch.ones(self.n_envs, dtype=torch.bool, device=self.device))

    @abstractmethod
    def step(self, actions: dict[str, Tensors]) -> tuple[dict[str, Outcome], Tensor]:
        """Returns each group's outcome, and a mask of the envs whose episode is over."""

    def render(self) -> Picture | None:
        """The first env as it looks now, drawn without a display. None if it has no look."""
        return None

    def state_dict(self) -> dict[str, Any] | None:
        """None for a simulator that can't be saved."""
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def detach(self) -> None:  # noqa: B027
        """Cut the autograd graph that a differentiable simulator has built up."""

    def close(self) -> None:  # noqa: B027
        """Let go of worker processes and the like."""


def stacked_infos(infos: Sequence[Any], n_envs: int) -> Tensors:
    """For `Outcome.info`, from each agent's `info` of tensors with the envs in front."""

    def read(value: Any) -> Tensor | None:
        is_number = isinstance(value, Tensor) and value.numel() == n_envs
        return value.detach().reshape(n_envs).float() if is_number else None

    each = [numbers_in(info, read) for info in infos]
    found = {key: x for numbers in each for key, x in numbers.items()}
    return {
        key: torch.stack([own[key] if key in own else x * torch.nan for own in each], 1)
        for key, x in found.items()
    }
