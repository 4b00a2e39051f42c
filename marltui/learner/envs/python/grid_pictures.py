"""Level-Based Foraging and RWARE, drawn from their grids. Their own renderers need a display."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from marltui.learner.envs.picture import Picture

CELL = 16
_GROUND, _FLOOR = (24, 26, 31), (40, 43, 51)
_AGENT, _LOADED, _WANTED, _SHELF = (95, 175, 255), (255, 175, 95), (135, 215, 135), (95, 95, 135)
_GOAL = (120, 120, 120)

_Square = tuple[int, int, tuple[int, int, int], int]
"""Row, column, colour, and the border that it leaves in its cell."""


def foraging_picture(env: Any) -> Picture:
    """The higher a level, the larger the square."""
    food = [(y, x, _WANTED, max(5 - env.field[y, x], 1)) for y, x in np.argwhere(env.field)]
    players = [(p.position[0], p.position[1], _AGENT, max(5 - p.level, 1)) for p in env.players]
    return _painted(env.field.shape, [*food, *players])


def warehouse_picture(env: Any) -> Picture:
    goals = [(y, x, _GOAL, 0) for x, y in env.goals]
    shelves = [(s.y, s.x, _WANTED if s in env.request_queue else _SHELF, 1) for s in env.shelfs]
    robots = [(a.y, a.x, _LOADED if a.carrying_shelf else _AGENT, 3) for a in env.agents]
    return _painted(env.grid_size, [*goals, *shelves, *robots])


def _painted(shape: tuple[int, int], squares: Iterable[_Square]) -> Picture:
    picture = np.full((shape[0] * CELL, shape[1] * CELL, 3), _GROUND, np.uint8)
    floor = [(row, column, _FLOOR, 1) for row, column in np.ndindex(*shape)]
    for row, column, colour, border in (*floor, *squares):
        inside = slice(int(border), CELL - int(border))
        picture[row * CELL :, column * CELL :][inside, inside] = colour
    return picture
