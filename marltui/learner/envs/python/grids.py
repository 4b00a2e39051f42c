"""Level-Based Foraging and RWARE. Both are drawn here, since their own renderers need a display."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from marltui.config.sections.tasks import TaskConfig
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.python.simulator import Setup
from marltui.learner.envs.python.tuples import Tuples, registered

CELL = 16
_GROUND, _FLOOR, _GOAL = (24, 26, 31), (40, 43, 51), (120, 120, 120)
_AGENT, _LOADED, _WANTED, _SHELF = (95, 175, 255), (255, 175, 95), (135, 215, 135), (95, 95, 135)


class _Grid(Tuples):
    package: str

    def __init__(self, task: TaskConfig, setup: Setup) -> None:
        arguments = task.arguments
        super().__init__(registered(f"{self.package}:{arguments.pop('id')}", "task.id", arguments))
        self._game = self.env.unwrapped


class Foraging(_Grid):
    package = "lbforaging"

    def render(self) -> Picture:
        """The higher a level, the larger the square."""
        field = self._game.field
        food = [(y, x, _WANTED, max(5 - field[y, x], 1)) for y, x in np.argwhere(field)]
        players = [(*p.position, _AGENT, max(5 - p.level, 1)) for p in self._game.players]
        return _painted(field.shape, [*food, *players])

    def _out_of_time(self, info: Mapping[str, Any]) -> bool:
        return bool(self._game.field.any())  # the game really ends when the food is gone


class Warehouse(_Grid):
    package = "rware"

    def render(self) -> Picture:
        env = self._game
        goals = [(y, x, _GOAL, 0) for x, y in env.goals]
        shelves = [(s.y, s.x, _WANTED if s in env.request_queue else _SHELF, 1) for s in env.shelfs]
        robots = [(a.y, a.x, _LOADED if a.carrying_shelf else _AGENT, 3) for a in env.agents]
        return _painted(env.grid_size, [*goals, *shelves, *robots])

    def _out_of_time(self, info: Mapping[str, Any]) -> bool:
        return bool(self._game.max_steps and self._steps >= self._game.max_steps)


def _painted(shape: tuple[int, int], squares: list[Any]) -> Picture:
    """A square is a row, a column, a colour, and the border that it leaves in its cell."""
    picture = np.full((shape[0] * CELL, shape[1] * CELL, 3), _GROUND, np.uint8)
    floor = [(row, column, _FLOOR, 1) for row, column in np.ndindex(*shape)]
    for row, column, colour, border in (*floor, *squares):
        inside = slice(int(border), CELL - int(border))
        picture[row * CELL :, column * CELL :][inside, inside] = colour
    return picture
