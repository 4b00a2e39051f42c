"""A picture in half blocks: two pixels a cell, one above the other."""

from functools import cache
from itertools import groupby

import numpy as np
from PIL import Image
from rich.color import Color

from marltui.tui.draw.text import Block

_SHADES = " .:-=+*#%@"
_KEPT_BITS = 0xF8F8F8  # near colours become one, and so one span


def picture(image: Image.Image, width: int, height: int, colour_system: str | None) -> Block:
    """The image as large as fits, in its own proportions."""
    scale = min(width / image.width, 2 * height / image.height)
    across, down = max(int(image.width * scale), 1), max(int(image.height * scale / 2), 1)
    method = Image.Resampling.BOX if scale < 1 else Image.Resampling.NEAREST
    if colour_system is None:
        return _shaded(image.convert("L").resize((across, down), method))
    image = image.convert("RGB").resize((across, 2 * down), method)
    if colour_system == "256":  # Rich would turn dark greys green
        pixels = np.asarray(image.quantize(palette=_indexed(), dither=Image.Dither.NONE), int) + 16
        role = "color({}) on color({})"
    else:
        pixels = np.asarray(image, int) @ [1 << 16, 1 << 8, 1] & _KEPT_BITS
        role = "#{:06x} on #{:06x}"
    rows = pixels.tolist()
    return [
        [
            ((" " if upper == lower else "▀") * len(list(run)), role.format(upper, lower))
            for (upper, lower), run in groupby(zip(top, bottom, strict=True))
        ]
        for top, bottom in zip(rows[::2], rows[1::2], strict=True)
    ]


@cache
def _indexed() -> Image.Image:
    """Colours 16 to 255, which are the same in every terminal."""
    palette = Image.new("P", (1, 1))
    palette.putpalette([x for n in range(16, 256) for x in Color.from_ansi(n).get_truecolor()])
    return palette


def _shaded(grey: Image.Image) -> Block:
    """The more a cell differs from the background, the denser its character."""
    levels = np.asarray(grey, float)
    contrast = np.abs(levels - np.median(levels))
    shades = np.round(contrast / (contrast.max() or 1) * (len(_SHADES) - 1)).astype(int)
    return [[("".join(_SHADES[shade] for shade in row), "")] for row in shades.tolist()]
