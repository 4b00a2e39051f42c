"""The little that a simulator has to offer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from gymnasium import Space

from marltui.learner.envs.picture import Picture
from marltui.learner.envs.spec import GroupMap, group_by_name


@dataclass
class Turn:
    """What a reset or a step brought. Agents that it doesn't mention are as they were."""

    observations: dict[Any, Any]
    to_act: set[Any]
    """The agents whose actions the next step takes. Other live ones wait."""
    rewards: dict[Any, float] = field(default_factory=dict)
    terminated: set[Any] = field(default_factory=set)
    truncated: set[Any] = field(default_factory=set)
    infos: dict[Any, Any] = field(default_factory=dict)

    @property
    def over(self) -> bool:
        return not self.to_act


class Simulator(ABC):
    """Made from the task, whether to ask for continuous actions, and a seed."""

    observation_spaces: dict[Any, Space[Any]]
    """By agent, for every agent that may ever take part."""
    action_spaces: dict[Any, Space[Any]]
    turn_based = False

    @abstractmethod
    def reset(self, seed: int | None) -> Turn: ...

    @abstractmethod
    def step(self, actions: dict[Any, Any]) -> Turn: ...

    @abstractmethod
    def close(self) -> None: ...

    def state(self) -> Any:
        """The global state, or None if there is none."""
        return None

    def render(self) -> Picture | None:
        return None

    def default_groups(self) -> GroupMap:
        return group_by_name([str(agent) for agent in self.action_spaces])


def flagged(flags: dict[Any, Any]) -> set[Any]:
    return {agent for agent, flag in flags.items() if flag}
