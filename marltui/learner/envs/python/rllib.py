"""Envs in the style of RLlib's `MultiAgentEnv`. Ray isn't needed."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from gymnasium import Space

from marltui.config.sections.tasks import CustomTaskConfig
from marltui.errors import UsageError
from marltui.learner.envs.python.simulator import (
    Setup,
    Simulator,
    Turn,
    flagged,
    reset_by_agent,
    step_by_agent,
)
from marltui.learner.user_code import load, parameters_of

EVERYONE, COMMON_INFO = "__all__", "__common__"


class EnvContext(dict[str, Any]):
    """RLlib's config for an env, as its local worker gives it."""

    worker_index = vector_index = num_workers = 0
    remote = recreated_worker = False

    def set_defaults(self, defaults: Mapping[str, Any]) -> None:
        self.update({**defaults, **self})


class RllibStyle(Simulator):
    agents_may_wait = True

    def __init__(self, task: CustomTaskConfig, setup: Setup) -> None:
        config, factory = EnvContext(task.arguments), load(task.env)
        self.turn_based, config.vector_index = config.pop("turn_based"), setup.number
        self.env = factory(config) if _takes_config(factory, config) else factory(**config)
        self._reference = task.env
        self._in_play: set[Any] = set()

    def reset(self, seed: int | None) -> Turn:
        known = self._agents() if not hasattr(self, "action_spaces") else []
        observations, infos = reset_by_agent(self.env, seed)
        if not hasattr(self, "action_spaces"):
            agents = known or self._agents() or list(observations)
            self.observation_spaces = {agent: self._space("observation", agent) for agent in agents}
            self.action_spaces = {agent: self._space("action", agent) for agent in agents}
        self._in_play = set(observations)
        return Turn(observations, list(observations), infos=infos)

    def step(self, actions: dict[Any, Any]) -> Turn:
        observations, rewards, terminations, truncations, infos = step_by_agent(self.env, actions)
        terminated, truncated = (
            set(self.action_spaces) if flags.get(EVERYONE) else flagged(flags)
            for flags in (terminations, truncations)
        )
        if truncations.get(EVERYONE):  # some envs raise both flags at a time limit
            terminated = flagged(terminations) - {EVERYONE}
        # As in RLlib, the episode also ends once every agent that has appeared is done.
        self._in_play = (self._in_play | observations.keys()) - terminated - truncated
        to_act = [agent for agent in observations if agent in self._in_play]
        if common := infos.get(COMMON_INFO):
            infos = {agent: common | infos.get(agent, {}) for agent in {*actions, *observations}}
        rewards = {agent: reward for agent, reward in rewards.items() if agent != EVERYONE}
        going_on, common = bool(self._in_play), common or {}
        return Turn(observations, to_act, rewards, terminated, truncated, infos, going_on, common)

    def _agents(self) -> list[Any]:
        keys = ("possible_agents", "agents", "_agent_ids", "action_spaces")
        found = (getattr(self.env, key, None) for key in keys)
        agents: Any = next((x for x in found if x is not None and len(x)), [])
        return sorted(agents, key=str) if isinstance(agents, set) else list(agents)

    def _space(self, kind: str, agent: Any) -> Space[Any]:
        """RLlib asks a method of the env, whose default takes a space by agent or one for all."""
        getter = getattr(self.env, f"get_{kind}_space", None)
        if getter is not None and (space := getter(agent)) is not None:
            return space  # type: ignore[no-any-return]
        for name in (f"{kind}_spaces", f"{kind}_space"):
            if (spaces := getattr(self.env, name, None)) is not None:
                by_name = isinstance(spaces, Mapping) and agent in spaces.keys()  # noqa: SIM118
                return spaces[agent] if by_name else spaces  # type: ignore[no-any-return]
        raise UsageError(
            f"{self._reference} has no {kind} space for {agent}. Give it `{kind}_spaces`."
        )


def _takes_config(factory: Callable[..., Any], arguments: Mapping[str, Any]) -> bool:
    """RLlib passes one dict by position. An env that names its settings gets them by name."""
    parameters = parameters_of(factory)
    first = next(iter(parameters.values()), None)
    if first is None or first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        return False
    if re.search(r"(config|cfg|conf|ctx|context)$", first.name):
        return True
    if first.name in arguments or first.kind is first.VAR_POSITIONAL:
        return False
    named = arguments.keys() & parameters.keys()
    takes_any = any(x.kind is x.VAR_KEYWORD for x in parameters.values())
    misfit = bool(arguments) and not (named or takes_any) and not first.default
    return first.default is first.empty or first.default == {} or misfit
