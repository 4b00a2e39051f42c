"""One env, as JaxMARL has it, and what its API leaves each env to say in its own way.

An agent that is done stays to the episode's end, as it does in JaxMARL's own loop. SMAX goes on
paying the dead for what their team does, and leaves them a single action.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxmarl import environments
from jaxmarl.environments.smax import map_name_to_scenario
from jaxmarl.environments.smax.heuristic_enemy_smax_env import EnemySMAX
from jaxmarl.environments.smax.smax_env import MAP_NAME_TO_SCENARIO

from marltui.config.sections.tasks import CustomTaskConfig, TaskConfig
from marltui.errors import UsageError, suggest
from marltui.learner.envs.info import dotted_leaves
from marltui.learner.envs.jaxmarl import pictures
from marltui.learner.envs.picture import Picture
from marltui.learner.user_code import load, parameters_of

WORLD_STATE, EVERYONE = "world_state", "__all__"


class Game:
    def __init__(self, env: Any) -> None:
        self.env, self.agents = env, list(env.agents)
        is_usual = getattr(type(env), "step", None) in (None, environments.MultiAgentEnv.step)
        self.resets_itself = not is_usual or "step" in vars(env)
        """Whether it has a `step` of its own, as a wrapper does, which `step_env` would bypass."""

    def step(self, key: Any, state: Any, actions: dict[Any, Any]) -> Any:
        return (self.env.step if self.resets_itself else self.env.step_env)(key, state, actions)

    def masks(self, observations: Any, state: Any) -> Mapping[Any, Any]:
        """By agent. Empty if the env has none."""
        while hasattr(state, "env_state") and "get_avail_actions" not in dir(type(self.env)):
            state = state.env_state  # a wrapper passes the call on, but has wrapped the state
        for name in ("get_legal_moves", "get_avail_actions"):
            with suppress(NotImplementedError):
                if hasattr(self.env, name):
                    return dict(getattr(self.env, name)(state))
        seen = {x: observations[x] for x in self.agents if isinstance(observations[x], Mapping)}
        return {agent: x["action_mask"] for agent, x in seen.items() if "action_mask" in x}

    def is_cut_off(self, state: Any, n_steps: Any) -> Any:
        """Whether an end here is a time limit's. The API has no flag for that."""
        limit = getattr(self.env, "max_steps", None)
        return False if limit is None or self.resets_itself else n_steps >= limit

    def infos(self, state: Any, given: Any) -> dict[Any, dict[str, Any]]:
        """By agent. An entry is one agent's if its path names it, or if it has a value for each."""
        infos: dict[Any, dict[str, Any]] = {agent: {} for agent in self.agents}
        named = {str(agent): agent for agent in self.agents}
        for path, value in dotted_leaves(given or {}):
            words = path.split(".")
            if owner := next((word for word in words if word in named), None):
                infos[named[owner]][".".join(x for x in words if x != owner)] = value
                continue
            is_by_agent = getattr(value, "shape", None) == (len(self.agents),)
            for place, agent in enumerate(self.agents):
                infos[agent][path] = value[place] if is_by_agent else value
        return infos

    def picture(self, state: Any) -> Picture | None:
        picture = self.env.render(state) if hasattr(self.env, "render") else None
        return np.asarray(picture) if np.ndim(picture) in (2, 3) else None  # type: ignore[arg-type]


class Smax(Game):
    def is_cut_off(self, state: Any, n_steps: Any) -> Any:
        return jnp.logical_and(*self._sides_left(state))

    def infos(self, state: Any, given: Any) -> dict[Any, dict[str, Any]]:
        allies, enemies = self._sides_left(state)
        won = {"ally": allies & ~enemies, "enemy": enemies & ~allies}
        infos = super().infos(state, given)
        return {x: own | {"won": won[x.partition("_")[0]]} for x, own in infos.items()}

    def picture(self, state: Any) -> Picture:
        return pictures.battle(self.env, self._units(state))

    def _sides_left(self, state: Any) -> list[Any]:
        return [x.any() for x in jnp.split(self._units(state).unit_alive, [self.env.num_allies])]

    def _units(self, state: Any) -> Any:
        return state.state if isinstance(self.env, EnemySMAX) else state


class Overcooked(Game):
    def picture(self, state: Any) -> Picture:
        return pictures.kitchen(state)


class Hanabi(Game):
    def picture(self, state: Any) -> None:
        """Its own `render` prints."""


def make_game(task: TaskConfig) -> Game:
    env = _make_env(task)
    if missing := [x for x in ("agents", "reset", "action_space") if not hasattr(env, x)]:
        raise UsageError(f"The env has no `{missing[0]}`, as JaxMARL's have.")
    kinds = {
        Smax: (environments.SMAX, EnemySMAX),
        Overcooked: environments.OvercookedV2,
        Hanabi: environments.Hanabi,
    }
    game = next((kind for kind, theirs in kinds.items() if isinstance(env, theirs)), Game)(env)
    return Game(env) if game.resets_itself else game  # whose last state is lost


def _make_env(task: TaskConfig) -> Any:
    arguments = task.arguments
    if isinstance(task, CustomTaskConfig):
        return load(task.env)(**arguments)
    kinds = [environments.Hanabi]
    if task.scenario == "smax":
        name = _one_of(MAP_NAME_TO_SCENARIO, "map", arguments.pop("map"))
        arguments["scenario"] = map_name_to_scenario(name)
        kinds = [environments.HeuristicEnemySMAX, environments.SMAX]
    elif task.scenario == "overcooked_v2":
        _one_of(environments.overcooked_v2_layouts, "layout", arguments["layout"])
        kinds = [environments.OvercookedV2]
    elif not 2 <= arguments["num_agents"] <= 5:
        raise UsageError("Hanabi takes a task.num_agents from 2 to 5.")
    known = [name for kind in kinds for name in parameters_of(kind)]
    for key in (key for key in arguments if key not in known):
        raise UsageError(f"{task.name} takes no argument {key}. {suggest(key, known)}")
    # Its tables, such as SMAX's of unit types, have to be arrays.
    tables = {k: jnp.asarray(x) for k, x in arguments.items() if _is_table(x)}
    return kinds[0](**arguments | (tables if task.scenario != "overcooked_v2" else {}))


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(x, int | float) for x in value)


def _one_of(known: Mapping[str, Any], key: str, name: str) -> str:
    if name not in known:
        raise UsageError(f"task.{key}={name} isn't one of JaxMARL's. {suggest(name, list(known))}")
    return name
