"""Envs in the style of RLlib's `MultiAgentEnv`. Ray isn't needed."""

import inspect
from collections.abc import Mapping
from typing import Any

from gymnasium import Space

from marltui.config.tasks import CustomTaskConfig
from marltui.errors import UsageError
from marltui.learner.envs.picture import Picture, rendered
from marltui.learner.envs.python.simulator import Simulator, Turn, flagged
from marltui.learner.user_code import load

EVERYONE, COMMON_INFO = "__all__", "__common__"


class RllibStyle(Simulator):
    def __init__(self, task: CustomTaskConfig, continuous: bool, seed: int) -> None:
        arguments, factory = task.arguments, load(task.env)
        self.turn_based = arguments.pop("turn_based")
        first_parameter = next(iter(inspect.signature(factory).parameters), "")
        takes_config = first_parameter.endswith("config")  # RLlib passes one dict
        self._env = factory(arguments) if takes_config else factory(**arguments)
        named = (
            getattr(self._env, key, None) for key in ("possible_agents", "agents", "_agent_ids")
        )
        if (agents := next(filter(None, named), None)) is None:
            raise UsageError(f"{task.env} doesn't list its agents. Give it `possible_agents`.")
        self._agents = sorted(agents, key=str) if isinstance(agents, set) else list(agents)
        self.observation_spaces = self._spaces("observation")
        self.action_spaces = self._spaces("action")

    def reset(self, seed: int | None) -> Turn:
        observations, infos = self._env.reset(seed=seed)
        return Turn(observations, set(observations), infos=infos)

    def step(self, actions: dict[Any, Any]) -> Turn:
        observations, rewards, terminations, truncations, infos = self._env.step(actions)
        terminated, truncated = (
            set(self._agents) if flags.get(EVERYONE) else flagged(flags)
            for flags in (terminations, truncations)
        )
        if truncations.get(EVERYONE):  # some envs raise both flags at a time limit
            terminated = flagged(terminations) - {EVERYONE}
        to_act = set(observations) - terminated - truncated
        if common := infos.get(COMMON_INFO):
            infos = {agent: common | infos.get(agent, {}) for agent in {*actions, *observations}}
        return Turn(observations, to_act, rewards, terminated, truncated, infos)

    def render(self) -> Picture | None:
        return rendered(self._env)

    def close(self) -> None:
        if hasattr(self._env, "close"):
            self._env.close()

    def _spaces(self, kind: str) -> dict[Any, Space[Any]]:
        """RLlib allows a space by agent, in two places, or one for all."""
        spaces = getattr(self._env, f"{kind}_spaces", None) or getattr(self._env, f"{kind}_space")
        by_agent = isinstance(spaces, Mapping) and set(self._agents) <= set(spaces)
        return {agent: spaces[agent] if by_agent else spaces for agent in self._agents}
