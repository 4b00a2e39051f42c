"""SMAX and Overcooked, drawn from their states in shapes that stay clear at a terminal's size."""

from typing import Any

import numpy as np
from jaxmarl.environments.overcooked_v2.common import DynamicObject, StaticObject
from PIL import Image, ImageDraw

from marltui.learner.envs.picture import Picture

SIDE, CELL = 400, 48
# In SMAX's units of length. The picture follows the units, which would be dots on the whole map.
MARGIN, LEAST_SPAN = 4, 12
_GROUND, _WALL, _WHITE = (24, 26, 31), (70, 75, 86), (235, 235, 235)
_SIDES = ((95, 175, 255), (255, 110, 95))
_COOKS = ((95, 175, 255), (255, 110, 95), (135, 215, 135), (215, 135, 255))
_INGREDIENTS = ((255, 215, 95), (95, 190, 95), (175, 135, 255), (255, 135, 175))
_FITTINGS = {StaticObject.GOAL: (60, 140, 80), StaticObject.POT: (10, 10, 10)}
_FACING = ((0, -1), (0, 1), (1, 0), (-1, 0))


def battle(env: Any, units: Any) -> Picture:
    """A unit's disc empties with its health, and a line shows whom it attacks."""
    low, high = np.min(units.unit_positions, 0), np.max(units.unit_positions, 0)
    scale = SIDE / max(float(np.max(high - low)) + MARGIN, LEAST_SPAN)

    def pixels(points: Any) -> Any:
        return (np.asarray(points) - (low + high) / 2) * [scale, -scale] + SIDE / 2

    image = Image.new("RGB", (SIDE, SIDE), _WALL)
    pen, kinds = ImageDraw.Draw(image, "RGBA"), np.asarray(units.unit_types)
    pen.rectangle(pixels([[0, env.map_height], [env.map_width, 0]]).ravel().tolist(), _GROUND)
    places = pixels(units.unit_positions)
    health = units.unit_health / np.asarray(env.unit_type_health)[kinds]
    radii = scale * np.asarray(env.unit_type_radiuses)[kinds]
    for unit in np.flatnonzero(units.unit_alive):
        is_enemy = int(unit >= env.num_allies)
        if (number := int(units.prev_attack_actions[unit]) - env.num_movement_actions) >= 0:
            target = env.num_allies - 1 - number if is_enemy else env.num_allies + number
            pen.line([*places[unit], *places[target]], (*_SIDES[is_enemy], 120), width=2)
        box = [*(places[unit] - radii[unit]), *(places[unit] + radii[unit])]
        pen.ellipse(box, (*_SIDES[is_enemy], 90))
        pen.pieslice(box, -90, 360 * float(health[unit]) - 90, _SIDES[is_enemy])
    return np.asarray(image)


def kitchen(state: Any) -> Picture:
    grid = np.asarray(state.grid)
    image = Image.new("RGB", (CELL * grid.shape[1], CELL * grid.shape[0]), _GROUND)
    pen = ImageDraw.Draw(image)
    for y, x in np.ndindex(*grid.shape[:2]):
        fitting, held, timer = grid[y, x].tolist()
        if fitting != StaticObject.EMPTY:
            pen.rectangle(_box(x, y, 0.48), _WALL)
        if fitting in _FITTINGS:
            pen.rectangle(
                _box(x, y, 0.38), _FITTINGS[fitting], (255, 150, 60) if timer else None, 3
            )
        elif fitting == StaticObject.PLATE_PILE:
            held = DynamicObject.PLATE
        elif fitting >= StaticObject.INGREDIENT_PILE_BASE:
            held = 3 * DynamicObject.ingredient(fitting - StaticObject.INGREDIENT_PILE_BASE)
        elif fitting == StaticObject.RECIPE_INDICATOR or timer:  # a button shows it for a while
            held = int(state.recipe)
        _draw_food(pen, x, y, held)
    cooks = state.agents
    for n, (x, y) in enumerate(zip(cooks.pos.x.tolist(), cooks.pos.y.tolist(), strict=True)):
        across, down = _FACING[int(cooks.dir[n])]
        corners = [(1, 0), (-1, 1), (-1, -1)]
        points = [(a * across - b * down, a * down + b * across) for a, b in corners]
        outline = [(CELL * (x + 0.5 + 0.42 * a), CELL * (y + 0.5 + 0.42 * b)) for a, b in points]
        pen.polygon(outline, _COOKS[n % len(_COOKS)])
        _draw_food(pen, x, y, int(cooks.inventory[n]))
    return np.asarray(image)


def _draw_food(pen: ImageDraw.ImageDraw, x: float, y: float, held: int) -> None:
    if held & DynamicObject.PLATE:
        pen.ellipse(_box(x, y, 0.3), _WHITE)
    # Above the plate's bit and the cooked one, each ingredient has two for its count.
    kinds = [kind for kind in range(12) for _ in range(held >> 2 * (kind + 1) & 3)]
    for kind, (across, down) in zip(kinds, [(0, -0.12), (-0.13, 0.1), (0.13, 0.1)], strict=False):
        colour = _INGREDIENTS[kind % len(_INGREDIENTS)]
        cooked = (200, 110, 40) if held & DynamicObject.COOKED else None
        pen.ellipse(_box(x + across, y + down, 0.13), colour, cooked, 3)


def _box(x: float, y: float, half: float) -> list[float]:
    return [CELL * (at + 0.5 + sign * half) for sign in (-1, 1) for at in (x, y)]
