"""Level-Based Foraging and RWARE: Gymnasium envs with a tuple of everything, one for each agent.

Both are drawn here from their grids, since their own renderers need a display.
"""

from abc import abstractmethod
from typing import Any

import gymnasium
import numpy as np

from marltui.config.sections.tasks import TaskConfig
from marltui.errors import UsageError
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.python.simulator import Setup, Simulator, Turn
from marltui.learner.envs.spec import GroupMap

CELL = 16
_GROUND, _FLOOR, _GOAL = (24, 26, 31), (40, 43, 51), (120, 120, 120)
_AGENT, _LOADED, _WANTED, _SHELF = (95, 175, 255), (255, 175, 95), (135, 215, 135), (95, 95, 135)


class GymTuples(Simulator):
    package: str

    def __init__(self, task: TaskConfig, setup: Setup) -> None:
        arguments = task.arguments
        name = f"{self.package}:{arguments.pop('id')}"
        try:
            env: Any = gymnasium.make(name, disable_env_checker=True, **arguments)
        except gymnasium.error.Error as error:
            raise UsageError(f"task.id is wrong. {error}") from None
        self.env = env.unwrapped  # the wrappers take a list of rewards for a mistake
        self._most_steps, self._steps = env.spec.max_episode_steps, 0
        self._agents = [f"agent_{n}" for n, _ in enumerate(self.env.action_space)]
        self.observation_spaces = self._by_agent(self.env.observation_space)
        self.action_spaces = self._by_agent(self.env.action_space)

    def reset(self, seed: int | None) -> Turn:
        observations, _ = self.env.reset(seed=seed)
        self._steps = 0
        return Turn(self._by_agent(observations), self._agents)

    def step(self, actions: dict[Any, Any]) -> Turn:
        observations, rewards, done, cut, info = self.env.step([actions[a] for a in self._agents])
        turn = Turn(self._by_agent(observations), self._agents, self._by_agent(rewards))
        if info:
            turn.infos = dict.fromkeys(self._agents, info)
        self._steps += 1
        if done and not (cut or self._out_of_time()):
            turn.terminated, turn.to_act = set(self._agents), []
        elif done or cut or self._steps == self._most_steps:
            turn.truncated, turn.to_act = set(self._agents), []
        return turn

    def default_groups(self) -> GroupMap:
        return {"agents": self._agents}

    @abstractmethod
    def _out_of_time(self) -> bool:
        """Both libraries report their time limit as a termination."""

    def _by_agent(self, values: Any) -> dict[str, Any]:
        return dict(zip(self._agents, values, strict=True))


class Foraging(GymTuples):
    package = "lbforaging"

    def render(self) -> Picture:
        """The higher a level, the larger the square."""
        field = self.env.field
        food = [(y, x, _WANTED, max(5 - field[y, x], 1)) for y, x in np.argwhere(field)]
        players = [(*p.position, _AGENT, max(5 - p.level, 1)) for p in self.env.players]
        return _painted(field.shape, [*food, *players])

    def _out_of_time(self) -> bool:
        return bool(self.env.field.any())  # the game really ends when the food is gone


class Warehouse(GymTuples):
    package = "rware"

    def render(self) -> Picture:
        env = self.env
        goals = [(y, x, _GOAL, 0) for x, y in env.goals]
        shelves = [(s.y, s.x, _WANTED if s in env.request_queue else _SHELF, 1) for s in env.shelfs]
        robots = [(a.y, a.x, _LOADED if a.carrying_shelf else _AGENT, 3) for a in env.agents]
        return _painted(env.grid_size, [*goals, *shelves, *robots])

    def _out_of_time(self) -> bool:
        return bool(self.env.max_steps and self.env._cur_steps >= self.env.max_steps)


def _painted(shape: tuple[int, int], squares: list[Any]) -> Picture:
    """A square is a row, a column, a colour, and the border that it leaves in its cell."""
    picture = np.full((shape[0] * CELL, shape[1] * CELL, 3), _GROUND, np.uint8)
    floor = [(row, column, _FLOOR, 1) for row, column in np.ndindex(*shape)]
    for row, column, colour, border in (*floor, *squares):
        inside = slice(int(border), CELL - int(border))
        picture[row * CELL :, column * CELL :][inside, inside] = colour
    return picture
