"""A picture in half blocks: two pixels a cell, one above the other."""

from itertools import groupby

import numpy as np
from PIL import Image

from marltui.tui.draw.text import Block

_SHADES = " .:-=+*#%@"
_KEPT_BITS = 0xF8F8F8  # near colours become one, and so one span


def picture(image: Image.Image, width: int, height: int, coloured: bool = True) -> Block:
    """As large as fits, in its own proportions."""
    scale = min(width / image.width, 2 * height / image.height)
    across, down = max(int(image.width * scale), 1), max(int(image.height * scale / 2), 1)
    method = Image.Resampling.BOX if scale < 1 else Image.Resampling.NEAREST
    if not coloured:
        return _shaded(image.convert("L").resize((across, down), method))
    rgb = np.asarray(image.convert("RGB").resize((across, 2 * down), method), np.uint32)
    pixels = ((rgb[..., 0] << 16 | rgb[..., 1] << 8 | rgb[..., 2]) & _KEPT_BITS).tolist()
    return [
        [
            ((" " if upper == lower else "▀") * len(list(run)), f"#{upper:06x} on #{lower:06x}")
            for (upper, lower), run in groupby(zip(top, bottom, strict=True))
        ]
        for top, bottom in zip(pixels[::2], pixels[1::2], strict=True)
    ]


def _shaded(grey: Image.Image) -> Block:
    """The more a cell differs from the background, the denser its character."""
    levels = np.asarray(grey, float)
    contrast = np.abs(levels - np.median(levels))
    shades = np.round(contrast / (contrast.max() or 1) * (len(_SHADES) - 1)).astype(int)
    return [[("".join(_SHADES[shade] for shade in row), "")] for row in shades.tolist()]
