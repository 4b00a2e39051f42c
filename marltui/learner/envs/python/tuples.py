"""Envs with a tuple of everything, one for each agent, as EPyMARL takes them. Also SMAC's API.

An agent that is done stays to the episode's end, since the env goes on taking its action and may
go on paying it. SMAC leaves the dead a single action.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from marltui.config.code import registered_id
from marltui.config.sections.tasks import CustomTaskConfig
from marltui.errors import UsageError
from marltui.learner.envs.python.simulator import OLD_API, Setup, Simulator, Turn, seeded_reset
from marltui.learner.envs.python.spaces import MASK
from marltui.learner.envs.spec import GroupMap
from marltui.learner.user_code import load, load_module, parameters_of


def make_tuples(task: CustomTaskConfig, setup: Setup) -> Simulator:
    if name := registered_id(task.env):
        load_module(task.env)
        return Tuples(registered(name, "task.env", task.arguments))
    factory = load(task.env)
    seed = {"seed": setup.seed} if "seed" in parameters_of(factory) else {}  # as SMAC takes it
    env = factory(**seed | task.arguments)
    if not (hasattr(env, "reset") and hasattr(env, "step")):
        raise UsageError(f"{task.env} gave a {type(env).__name__}, not an env.")
    return Tuples(env)


def registered(name: str, key: str, arguments: Mapping[str, Any]) -> Any:
    try:  # the checker takes a list of rewards for a mistake
        return gymnasium.make(name, **{"disable_env_checker": True, **arguments})
    except gymnasium.error.Error as error:
        raise UsageError(f"{key} is wrong. {error}") from None


class Tuples(Simulator):
    def __init__(self, env: Any) -> None:
        self.env, self._steps = env, 0
        self._masks, self._own_mask = map(self._getter, ("avail_actions", "avail_agent_actions"))
        self._get_state, self._get_obs = self._getter("state"), self._getter("obs")
        self._is_smacs = bool(self._getter("env_info") and self._get_obs)
        self._limit: int | None = None

    def reset(self, seed: int | None) -> Turn:
        if self._is_smacs and "seed" not in parameters_of(self.env.reset):
            self.env.reset()
            observations = self._get_obs()
        elif isinstance(given := seeded_reset(self.env, seed), tuple) and _ends_in_info(given):
            observations = given[0]
        elif self._is_smacs:
            observations = self._get_obs()
        else:
            raise UsageError(f"The env's reset() didn't return (observations, info). {OLD_API}")
        if not hasattr(self, "action_spaces"):  # some envs only have theirs after a reset
            self._read_spaces(observations)
        self._steps = 0
        return Turn(
            self._by_agent(observations, "observations"), self._agents, infos=self._infos({})
        )

    def step(self, actions: dict[Any, Any]) -> Turn:
        given = self.env.step(tuple(actions[agent] for agent in self._agents))
        if len(given) == 3 and self._is_smacs:
            given = self._get_obs(), *given[:2], False, given[2]
        elif len(given) != 5:
            raise UsageError(f"The env's step() returned {len(given)} values. {OLD_API}")
        observations, rewards, terminated, truncated, info = given
        self._steps, common = self._steps + 1, info if isinstance(info, Mapping) else {}
        turn = Turn(self._by_agent(observations, "observations"), self._agents)
        turn.rewards, turn.infos = self._for_each(rewards, "rewards"), self._infos(info)
        turn.common_info = common
        if terminated is False and truncated is False:  # most steps
            return turn
        done, cut = self._for_each(terminated, "terminations"), self._for_each(truncated, "flags")
        if all(done[agent] or cut[agent] for agent in self._agents):
            turn.terminated = {x for x in self._agents if done[x] and not self._out_of_time(common)}
            turn.truncated, turn.to_act = set(self._agents) - turn.terminated, []
        return turn

    def state(self) -> Any:
        return self._get_state and self._get_state()

    def default_groups(self) -> GroupMap:
        return {"agents": self._agents}

    def _out_of_time(self, info: Mapping[str, Any]) -> bool:
        """For envs that report their time limit as a termination."""
        is_late = self._limit is not None and self._steps >= self._limit
        said = info.get("episode_limit") or info.get("TimeLimit.truncated")
        return bool(said or (is_late and not info.get("battle_won")))

    def _read_spaces(self, observations: Any) -> None:
        sees, does = (
            _each(getattr(self.env, f"{x}_space", None)) for x in ("observation", "action")
        )
        if self._is_smacs:
            sizes = self._getter("env_info")()
            self._limit, count = sizes.get("episode_limit"), sizes["n_agents"]
            sees = sees or [spaces.Box(-np.inf, np.inf, np.shape(x)) for x in observations]
            does = does or [spaces.Discrete(sizes["n_actions"])] * count
        if not (sees and does):
            raise UsageError(
                "The env's observation_space and action_space have to be Tuples, with a space for "
                "each agent. Or else it needs SMAC's get_env_info() and get_obs()."
            )
        self._agents = [f"agent_{n}" for n in range(len(does))]
        self.observation_spaces = self._by_agent(sees, "observation spaces")
        self.action_spaces = self._by_agent(does, "action spaces")
        # SMAClite's masks are as long as the longest, and allow a healer more than its space does.
        for agent, mask in self._available().items():
            space = self.action_spaces[agent]
            if isinstance(space, spaces.Discrete) and len(mask) > int(space.n):
                self.action_spaces[agent] = spaces.Discrete(len(mask), start=int(space.start))

    def _available(self) -> dict[str, Any]:
        if not (self._masks or self._own_mask):
            return {}
        each = self._masks() if self._masks else map(self._own_mask, range(len(self._agents)))
        return self._by_agent(list(each), "available actions")

    def _infos(self, info: Any) -> dict[str, Any]:
        """A list in `info` that has a value for each agent is dealt out, as is a list of infos."""
        infos: dict[str, Any] = {}
        if info and not isinstance(info, Mapping):
            infos = self._by_agent(info, "infos")
        for place, agent in enumerate(self._agents) if info and not infos else ():
            infos[agent] = {k: x[place] if self._is_dealt(x) else x for k, x in info.items()}
        for agent, mask in self._available().items():
            infos[agent] = {**infos.get(agent, {}), MASK: mask}
        return infos

    def _is_dealt(self, value: Any) -> bool:
        is_sized = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
        return is_sized and len(value) == len(self._agents)

    def _for_each(self, given: Any, name: str) -> dict[str, Any]:
        """One value holds for every agent."""
        is_one = not self._is_dealt(given) and np.size(given) == 1
        return dict.fromkeys(self._agents, given) if is_one else self._by_agent(given, name)

    def _by_agent(self, values: Any, name: str) -> dict[str, Any]:
        if not self._is_dealt(values):
            is_sized = isinstance(values, Sequence | np.ndarray) and np.ndim(values[:0])
            came = f"{len(values)} {name}" if is_sized else f"{name} as a {type(values).__name__}"
            raise UsageError(f"The env gave {came}, and needs a tuple of {len(self._agents)}.")
        return dict(zip(self._agents, values, strict=True))

    def _getter(self, name: str) -> Any:
        """Gymnasium's wrappers don't pass a call on."""
        if hasattr(self.env, "has_wrapper_attr") and self.env.has_wrapper_attr(f"get_{name}"):
            return self.env.get_wrapper_attr(f"get_{name}")
        return getattr(self.env, f"get_{name}", None)


def _each(space: Any) -> list[Any]:
    return list(space) if isinstance(space, spaces.Tuple | list | tuple) else []


def _ends_in_info(given: tuple[Any, ...]) -> bool:
    return len(given) == 2 and (given[1] is None or isinstance(given[1], Mapping | list))
