"""PettingZoo's parallel and turn-based envs: MPE, multiwalker, MAgent2 and the user's own."""

import importlib
import pkgutil
import re
from typing import Any

from marltui.config.tasks import CustomTaskConfig, TaskConfig
from marltui.errors import UsageError
from marltui.learner.envs.picture import Picture, rendered
from marltui.learner.envs.python.simulator import Simulator, Turn, flagged
from marltui.learner.user_code import load


def make_pettingzoo(task: TaskConfig, continuous: bool, seed: int) -> Simulator:
    arguments = task.arguments
    if isinstance(task, CustomTaskConfig):
        env = load(task.env)(**arguments)
        if not hasattr(env, "possible_agents"):
            raise UsageError(f"{task.env} gave a {type(env).__name__}, not a PettingZoo env.")
        return TurnBased(env) if hasattr(env, "agent_iter") else Parallel(env)

    if task.scenario == "multiwalker":
        return _shipped("pettingzoo.sisl", task.scenario, arguments)
    return _shipped("mpe2", task.scenario, {"continuous_actions": continuous} | arguments)


def make_magent(task: TaskConfig, continuous: bool, seed: int) -> Simulator:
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
        self._env = env
        self.observation_spaces = {a: env.observation_space(a) for a in env.possible_agents}
        self.action_spaces = {agent: env.action_space(agent) for agent in env.possible_agents}

    def state(self) -> Any:
        try:
            return self._env.state() if hasattr(self._env, "state") else None
        except NotImplementedError:
            return None

    def render(self) -> Picture | None:
        return rendered(self._env)

    def close(self) -> None:
        if hasattr(self._env, "close"):
            self._env.close()


class Parallel(_PettingZoo):
    def reset(self, seed: int | None) -> Turn:
        observations, infos = self._env.reset(seed=seed)
        return Turn(observations, set(self._env.agents), infos=infos)

    def step(self, actions: dict[Any, Any]) -> Turn:
        observations, rewards, terminations, truncations, infos = self._env.step(actions)
        terminated, truncated = flagged(terminations), flagged(truncations)
        to_act = set(self._env.agents) - terminated - truncated
        truncated |= set(actions) - to_act - terminated  # those that left without a word
        return Turn(observations, to_act, rewards, terminated, truncated, infos)


class TurnBased(_PettingZoo):
    turn_based = True

    def reset(self, seed: int | None) -> Turn:
        self._env.reset(seed=seed)
        return self._turn(rewards={})

    def step(self, actions: dict[Any, Any]) -> Turn:
        self._env.step(actions[self._env.agent_selection])
        return self._turn(dict(self._env.rewards))

    def _turn(self, rewards: dict[Any, float]) -> Turn:
        env = self._env
        observations = {agent: env.observe(agent) for agent in env.agents}
        terminated, truncated = flagged(env.terminations), flagged(env.truncations)
        infos = dict(env.infos)
        # An agent that is done still has to be stepped once, with None, to leave.
        while env.agents and env.agent_selection in terminated | truncated:
            env.step(None)
        to_act = {env.agent_selection} if env.agents else set()
        return Turn(observations, to_act, rewards, terminated, truncated, infos)
