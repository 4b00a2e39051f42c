"""MeltingPot's substrates, stepped on DeepMind Lab2D itself.

The package's `__init__` imports TensorFlow and its wrappers import JAX. Substrates need neither.
"""

import importlib
import random
import sys
from typing import Any

import numpy as np
from gymnasium import spaces

from marltui.config.checks.extras import meltingpot_folder
from marltui.config.sections.tasks import TaskConfig
from marltui.errors import UsageError
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.python.simulator import Setup, Simulator, Turn
from marltui.learner.envs.spec import GroupMap
from marltui.learner.user_code import add_package

WORLD_VIEW = "WORLD.RGB"


def _import(module: str) -> Any:
    if "meltingpot" not in sys.modules:
        add_package("meltingpot", str(meltingpot_folder()))
    return importlib.import_module(f"meltingpot.{module}")


class Substrate(Simulator):
    def __init__(self, task: TaskConfig, setup: Setup) -> None:
        config = _import("configs.substrates").get_config(task.scenario)
        arguments = task.arguments
        roles = arguments.pop("roles", config.default_player_roles)
        if arguments:
            raise UsageError(f"{task.name} takes only `roles`, not {', '.join(arguments)}.")
        settings = config.lab2d_settings_builder(roles=roles, config=config)
        env_seed = random.Random(setup.seed).randrange(1, 2**31)
        self.env = _import("utils.substrates.builder").builder(settings, env_seed=env_seed)
        self._moves, self._seen = config.action_set, config.individual_observation_names

        # Lab2D numbers its players from 1.
        self._players = {f"player_{n}": n + 1 for n in range(len(roles))}
        specs = self.env.observation_spec()
        seen = spaces.Dict({name: _space(specs[f"1.{name}"]) for name in self._seen})
        self.observation_spaces = dict.fromkeys(self._players, seen)
        self.action_spaces = dict.fromkeys(self._players, spaces.Discrete(len(self._moves)))

    def reset(self, seed: int | None) -> Turn:
        return self._turn(self.env.reset())

    def step(self, actions: dict[Any, Any]) -> Turn:
        moves = {
            f"{number}.{control}": value
            for player, number in self._players.items()
            for control, value in self._moves[actions[player]].items()
        }
        return self._turn(self.env.step(moves))

    def state(self) -> Any:
        return self._world

    def render(self) -> Picture | None:
        return None if self._world is None else np.asarray(self._world)

    def default_groups(self) -> GroupMap:
        return {"agents": list(self._players)}

    def _turn(self, step: Any) -> Turn:
        values, players = step.observation, self._players.items()
        self._world = values.get(WORLD_VIEW)
        seen = {p: {name: values[f"{n}.{name}"] for name in self._seen} for p, n in players}
        rewards = {player: float(values[f"{n}.REWARD"]) for player, n in players}
        if step.last():  # substrates end by the clock, or by chance
            return Turn(seen, [], rewards, truncated=set(seen))
        return Turn(seen, list(seen), rewards)


def _space(spec: Any) -> spaces.Box:
    if spec.dtype == np.uint8:
        return spaces.Box(0, 255, spec.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, spec.shape, np.float32)
