"""A VMAS world, drawn from its entities' shapes.

VMAS's own renderer needs OpenGL, which compute nodes often lack, and its hairlines on white would
vanish at a terminal's size.
"""

import math
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from vmas.simulator.core import Box, Line, Sphere

from marltui.learner.envs.picture import Picture

SIDE = 400
_OVERSAMPLING = 2
_GROUND, _WALL = (24, 26, 31), (70, 75, 86)
_MARGIN = 1.04


class Camera:
    """The camera looks at the first env from above, and only ever zooms out."""

    def __init__(self) -> None:
        self._reach = 1.0

    def picture(self, world: Any) -> Picture:
        entities = [each for each in (*world.landmarks, *world.agents) if each.is_rendering[0]]
        walls = world.x_semidim, world.y_semidim
        needed = [float(limit) for limit in walls if limit is not None]
        needed += [
            each.state.pos[0].abs().max().item() + each.shape.circumscribed_radius()
            for each in entities
            if each.movable or isinstance(each.shape, Sphere)  # a floor may be far wider than that
        ]
        self._reach = max(self._reach, *filter(math.isfinite, needed), 0)

        image = Image.new("RGB", (SIDE * _OVERSAMPLING,) * 2, _GROUND)
        pen = ImageDraw.Draw(image, "RGBA")
        if walls != (None, None):
            x, y = (2 * self._reach if limit is None else float(limit) for limit in walls)
            pen.rectangle([self._pixel(-x, y), self._pixel(x, -y)], outline=_WALL, width=6)
        for entity in entities:
            self._draw(pen, entity)
        return np.asarray(image.reduce(_OVERSAMPLING))

    def _draw(self, pen: ImageDraw.ImageDraw, entity: Any) -> None:
        (x, y), turn = entity.state.pos[0].tolist(), entity.state.rot[0].item()
        if not math.isfinite(x + y + turn):
            return
        shape, colour = entity.shape, _colour(entity)

        def corner(along: float, across: float) -> tuple[float, float]:
            cos, sin = math.cos(turn), math.sin(turn)
            return self._pixel(x + along * cos - across * sin, y + along * sin + across * cos)

        if isinstance(shape, Sphere):
            r = shape.radius
            pen.ellipse([self._pixel(x - r, y + r), self._pixel(x + r, y - r)], colour)
        elif isinstance(shape, Box):
            signs = ((-1, -1), (-1, 1), (1, 1), (1, -1))
            pen.polygon(
                [corner(a * shape.length / 2, b * shape.width / 2) for a, b in signs], colour
            )
        elif isinstance(shape, Line):
            pen.line([corner(-shape.length / 2, 0), corner(shape.length / 2, 0)], colour, width=12)

    def _pixel(self, x: float, y: float) -> tuple[float, float]:
        half = SIDE * _OVERSAMPLING / 2
        return half * (1 + x / self._reach / _MARGIN), half * (1 - y / self._reach / _MARGIN)


def _colour(entity: Any) -> tuple[int, ...]:
    """Colours are lightened for the dark ground. An entity that isn't solid is see-through."""
    own = entity.color[0] if getattr(entity.color, "ndim", 1) > 1 else entity.color
    solid = entity.collide or entity.movable
    return (*(int(min(70 + 220 * float(x), 255)) for x in own[:3]), 255 if solid else 130)
