"""PettingZoo's parallel and turn-based envs: MPE, multiwalker, MAgent2 and the user's own."""

import importlib
import math
import pkgutil
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from marltui.config.sections.tasks import CustomTaskConfig, TaskConfig
from marltui.errors import UsageError
from marltui.learner.envs.python.simulator import (
    Setup,
    Simulator,
    Turn,
    flagged,
    read_reward,
    reset_by_agent,
    seeded_reset,
    step_by_agent,
)
from marltui.learner.user_code import load


def make_pettingzoo(task: TaskConfig, setup: Setup) -> Simulator:
    arguments = task.arguments
    if isinstance(task, CustomTaskConfig):
        env = load(task.env)(**arguments)
        if not (hasattr(env, "reset") and hasattr(env, "step")):
            raise UsageError(f"{task.env} gave a {type(env).__name__}, not a PettingZoo env.")
        return TurnBased(env) if hasattr(env, "agent_iter") else Parallel(env)

    if task.scenario == "multiwalker":
        return _shipped("pettingzoo.sisl", task.scenario, arguments)
    return _shipped("mpe2", task.scenario, {"continuous_actions": setup.continuous} | arguments)


def make_magent(task: TaskConfig, setup: Setup) -> Simulator:
    return _shipped("magent2.environments", task.scenario, task.arguments)


def _shipped(package: str, scenario: str, arguments: dict[str, Any]) -> Simulator:
    if re.sub(r"_v\d+$", "", named := arguments.pop("task", scenario)) != scenario:
        raise UsageError(f"task.task={named} isn't {scenario}. Choose another with task=.")
    return Parallel(_installed_version(package, scenario).parallel_env(**arguments))


def _installed_version(package: str, scenario: str) -> Any:
    """PettingZoo ships only the newest version of an env, whichever a config names."""
    modules = pkgutil.iter_modules(importlib.import_module(package).__path__)
    found = [re.fullmatch(rf"{scenario}_v(\d+)", module.name) for module in modules]
    version = max(int(match[1]) for match in found if match)
    return importlib.import_module(f"{package}.{scenario}_v{version}")


class _PettingZoo(Simulator):
    def __init__(self, env: Any) -> None:
        self.env = env

    def state(self) -> Any:
        # Some envs keep their own data under that name. Wrappers pass the call on regardless.
        inner = getattr(self.env, "unwrapped", self.env)
        if all(callable(getattr(each, "state", None)) for each in (self.env, inner)):
            with suppress(NotImplementedError):
                return self.env.state()
        return None

    def _read_spaces(self) -> None:
        """Call this after a reset, which is where some envs name their agents."""
        if hasattr(self, "action_spaces"):
            return
        if not hasattr(self.env, "possible_agents"):
            raise UsageError(
                "The env has no `possible_agents`. marltui builds its networks at launch, so it "
                "needs the name of every agent that can ever take part."
            )
        self.observation_spaces, self.action_spaces = map(self._spaces, ("observation", "action"))

    def _spaces(self, kind: str) -> dict[Any, Any]:
        if callable(getter := getattr(self.env, f"{kind}_space", None)):
            return {agent: getter(agent) for agent in self.env.possible_agents}
        if not isinstance(spaces := getattr(self.env, f"{kind}_spaces", None), dict):
            raise UsageError(f"The env has no {kind}_space(agent) method, as PettingZoo's have.")
        return {agent: spaces[agent] for agent in self.env.possible_agents}


class Parallel(_PettingZoo):
    def reset(self, seed: int | None) -> Turn:
        observations, infos = reset_by_agent(self.env, seed)
        self._read_spaces()
        return Turn(observations, list(self.env.agents), infos=infos)

    def step(self, actions: dict[Any, Any]) -> Turn:
        observations, rewards, terminations, truncations, infos = step_by_agent(self.env, actions)
        terminated, truncated = flagged(terminations), flagged(truncations)
        to_act = [x for x in self.env.agents if x not in terminated and x not in truncated]
        truncated |= actions.keys() - to_act - terminated  # those that left without a word
        return Turn(observations, to_act, rewards, terminated, truncated, infos)


class TurnBased(_PettingZoo):
    """An agent earns what `last()` gives it. `rewards` says at which move, where the two agree."""

    turn_based = True
    _accumulates = False
    """Some envs never add up their rewards, so that `last()` would always give 0."""

    def reset(self, seed: int | None) -> Turn:
        seeded_reset(self.env, seed)
        self._read_spaces()
        self._advanced = Counter[Any]()
        """What each agent has been paid that `last()` has yet to show."""
        turn = self._settled(Turn({}, []))
        self._at_reset, turn.rewards = turn.rewards, {}  # they count with the first move
        return turn

    def step(self, actions: dict[Any, Any]) -> Turn:
        self.env.step(actions[self.env.agent_selection])
        turn, self._at_reset = Turn({}, [], self._at_reset), {}
        self._advance(turn)
        return self._settled(turn)

    def _advance(self, turn: Turn) -> None:
        rewards = {x: read_reward(given, x) for x, given in self.env.rewards.items()}
        self._advanced.update(rewards)
        self._accumulates |= any(getattr(self.env, "_cumulative_rewards", {}).values())
        turn.rewards = _added(turn.rewards, rewards)

    def _settle_with(self, mover: Any, turn: Turn) -> None:
        due = read_reward(self.env.last(observe=False)[1], mover)
        paid = self._advanced.pop(mover, 0)
        if not (due or self._accumulates):
            return
        if not math.isclose(due, paid, rel_tol=1e-5, abs_tol=1e-6) and math.isfinite(paid):
            turn.rewards = _added(turn.rewards, {mover: due - paid})
            turn.notices["last"] = (
                f"The env's last() gives {mover} a reward of {due:g}, where its `rewards` add up "
                f"to {paid:g}. marltui goes by last(), as PettingZoo's own loop does."
            )

    def _settled(self, turn: Turn) -> Turn:
        """An agent that is done still has to be stepped once, with None, to leave."""
        env, observations, infos = self.env, dict[Any, Any](), dict(self.env.infos)
        while True:
            turn.terminated |= flagged(env.terminations)
            turn.truncated |= flagged(env.truncations)
            mover = env.agent_selection
            if env.agents:
                self._settle_with(mover, turn)
            if not env.agents or not (env.terminations[mover] or env.truncations[mover]):
                break
            observations |= self._glance(mover)
            env.step(None)
            self._advance(turn)
        for agent in env.agents:
            observations |= {agent: env.observe(agent)} if agent == mover else self._glance(agent)
        turn.observations, turn.infos = observations, infos | env.infos
        turn.to_act, turn.present = [mover] if env.agents else [], list(env.agents)
        return turn

    def _glance(self, agent: Any) -> dict[Any, Any]:
        """PettingZoo's own loop asks only the agent that moves, so an env needn't answer others."""
        with suppress(Exception):
            return {agent: self.env.observe(agent)}
        return {}


def _added(one: Mapping[Any, float], other: Mapping[Any, float]) -> dict[Any, float]:
    return {agent: one.get(agent, 0) + other.get(agent, 0) for agent in {**one, **other}}
