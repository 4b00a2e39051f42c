"""The little that a simulator has to offer."""

import inspect
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import Space

from marltui.errors import MarltuiError, UsageError
from marltui.learner.envs.picture import Picture, rendered
from marltui.learner.envs.spec import GroupMap, group_by_name

OLD_API = (
    "That is the old Gym API, which marltui doesn't take. reset(seed=None, options=None) has to "
    "return (observations, infos), and step() (observations, rewards, terminations, truncations, "
    "infos)."
)


@dataclass
class Turn:
    """The result of a reset or a step. Agents that it doesn't mention are as they were."""

    observations: Mapping[Any, Any]
    to_act: list[Any]
    """The agents whose actions the next step takes, in the env's order. Other live ones wait."""
    rewards: Mapping[Any, Any] = field(default_factory=dict)
    terminated: set[Any] = field(default_factory=set)
    truncated: set[Any] = field(default_factory=set)
    infos: Mapping[Any, Any] = field(default_factory=dict)
    goes_on: bool = False
    """True if the episode goes on even if nobody is to act."""
    common_info: Mapping[Any, Any] = field(default_factory=dict)
    """The part of `infos` that belongs to no agent."""
    present: list[Any] = field(default_factory=list)
    """Agents that wait, and have yet to see anything."""
    notices: dict[str, str] = field(default_factory=dict)

    @property
    def over(self) -> bool:
        return not (self.to_act or self.goes_on)


class Simulator(ABC):
    """One env, which is made from the task and a `Setup`."""

    env: Any = None
    """The library's own env, if there is one. It is asked to render and to close."""
    observation_spaces: dict[Any, Space[Any]]
    """Every agent that may ever take part has a space. The first reset makes them known."""
    action_spaces: dict[Any, Space[Any]]
    turn_based = False
    """Whether agents are told if it is their turn."""
    agents_may_wait = False
    """Whether an agent without an observation may still be in the episode, even without turns."""

    @abstractmethod
    def reset(self, seed: int | None) -> Turn: ...

    @abstractmethod
    def step(self, actions: dict[Any, Any]) -> Turn: ...

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def state(self) -> Any:
        """The global state, or None if there is none."""
        return None

    def render(self) -> Picture | None:
        return rendered(self.env)

    def default_groups(self) -> GroupMap:
        return group_by_name([str(agent) for agent in self.action_spaces])


@dataclass(frozen=True)
class Setup:
    """What one copy of an env is made from, besides the task."""

    number: int
    seed: int
    continuous: bool
    with_state: bool


def read_reward(given: Any, agent: Any) -> float:
    if isinstance(given, float | int):
        return given
    with suppress(ValueError, TypeError, RuntimeError):
        if isinstance(number := np.asarray(given).item(), float | int):
            return number
    raise MarltuiError(f"{agent}'s reward is {reprlib.repr(given)}. A reward must be one number.")


def flagged(flags: Mapping[Any, Any]) -> set[Any]:
    return {agent for agent, flag in flags.items() if flag}


def seeded_reset(env: Any, seed: int | None) -> Any:
    try:
        return env.reset(seed=seed)
    except TypeError:
        if "seed" in inspect.signature(env.reset).parameters:
            raise
    raise UsageError(f"The env's reset() takes no seed. {OLD_API}")


def reset_by_agent(env: Any, seed: int | None) -> list[Mapping[Any, Any]]:
    return _by_agent(seeded_reset(env, seed), "reset", ["observations", "infos"])


def step_by_agent(env: Any, actions: dict[Any, Any]) -> list[Mapping[Any, Any]]:
    names = ["observations", "rewards", "terminations", "truncations", "infos"]
    return _by_agent(env.step(actions), "step", names)


def _by_agent(returned: Any, method: str, names: list[str]) -> list[Mapping[Any, Any]]:
    """Checks that a method returned a dict by agent for each name. The last may be None."""
    count = len(returned) if isinstance(returned, tuple | list) else 1
    if count != len(names):
        came = f"{count} values" if count > 1 else f"a {type(returned).__name__}"
        raise UsageError(f"The env's {method}() returned {came}. {OLD_API}")
    parts = [*returned[:-1], returned[-1] or {}]
    for name, part in zip(names, parts, strict=True):
        if not isinstance(part, Mapping):
            raise UsageError(
                f"The {name} from the env's {method}() are a {type(part).__name__}, and should be "
                "a dict by agent."
            )
    return parts
