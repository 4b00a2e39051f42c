"""The little that a simulator has to offer."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gymnasium import Space

from marltui.errors import UsageError
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.spec import GroupMap, group_by_name

_OLD_API = (
    "That is the old Gym API, which marltui doesn't take. reset(seed=None, options=None) has to "
    "return (observations, infos), and step() (observations, rewards, terminations, truncations, "
    "infos)."
)


@dataclass
class Turn:
    """What a reset or a step brought. Agents that it doesn't mention are as they were."""

    observations: Mapping[Any, Any]
    to_act: list[Any]
    """The agents whose actions the next step takes, in the env's order. Other live ones wait."""
    rewards: Mapping[Any, Any] = field(default_factory=dict)
    terminated: set[Any] = field(default_factory=set)
    truncated: set[Any] = field(default_factory=set)
    infos: Mapping[Any, Any] = field(default_factory=dict)
    goes_on: bool = False
    """Whether it does so even if nobody is to act."""
    present: list[Any] = field(default_factory=list)
    """Agents that wait, and have yet to see anything."""

    @property
    def over(self) -> bool:
        return not (self.to_act or self.goes_on)


class Simulator(ABC):
    """Made from the task, whether to ask for continuous actions, and an `Identity`."""

    observation_spaces: dict[Any, Space[Any]]
    """By agent, for every agent that may ever take part. They are known after the first reset."""
    action_spaces: dict[Any, Space[Any]]
    turn_based = False
    """Whether agents are told if it is their turn."""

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


@dataclass(frozen=True)
class Identity:
    """Which of a batch's copies it is."""

    seed: int
    number: int


def flagged(flags: Mapping[Any, Any]) -> set[Any]:
    return {agent for agent, flag in flags.items() if flag}


def seeded_reset(env: Any, seed: int | None) -> Any:
    try:
        return env.reset(seed=seed)
    except TypeError:
        if "seed" in inspect.signature(env.reset).parameters:
            raise
    raise UsageError(f"The env's reset() takes no seed. {_OLD_API}")


def by_agent(returned: Any, method: str, *names: str) -> list[Mapping[Any, Any]]:
    """What a method returned, which should be so many dicts by agent. The last may be None."""
    count = len(returned) if isinstance(returned, tuple | list) else 1
    if count != len(names):
        came = f"{count} values" if count > 1 else f"a {type(returned).__name__}"
        raise UsageError(f"The env's {method}() returned {came}. {_OLD_API}")
    parts = [*returned[:-1], returned[-1] or {}]
    for name, part in zip(names, parts, strict=True):
        if not isinstance(part, Mapping):
            raise UsageError(
                f"The {name} from the env's {method}() are a {type(part).__name__}, and should be "
                "a dict by agent."
            )
    return parts


RESET = ("reset", "observations", "infos")
STEP = ("step", "observations", "rewards", "terminations", "truncations", "infos")
