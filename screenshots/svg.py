"""A terminal's cells as an SVG.

Dots, blocks and lines are drawn as shapes: few fonts have them all, and a stand-in would shift
the charts.
"""

import html
from collections import defaultdict

from rich.terminal_theme import MONOKAI

WIDTH, HEIGHT, MARGIN = 10, 20, 10
_DOTS = ((0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3))
_ACROSS, _DOWN = (0, 9.5, 10, 1), (4.5, 0, 1, 20)
_LEFT, _RIGHT, _TOP, _BOTTOM = (0, 9.5, 5, 1), (5, 9.5, 5, 1), (4.5, 0, 1, 10), (4.5, 10, 1, 10)
_SHAPES = {
    "─": [_ACROSS], "│": [_DOWN], "┤": [_DOWN, _LEFT], "━": [(0, 8.5, 10, 3)],
    "╭": [_RIGHT, _BOTTOM], "╮": [_LEFT, _BOTTOM], "╯": [_LEFT, _TOP], "╰": [_RIGHT, _TOP],
    "▀": [(0, 0, 10, 10)], "└": [_RIGHT, _TOP], "┊": [(4.5, y, 1, 2) for y in range(1, 20, 5)],
    **{block: [(0, 20 - n * 2.5, 10, n * 2.5)] for n, block in enumerate("▁▂▃▄▅▆▇█", 1)},
    **{
        chr(0x2800 + dots): [
            (1 + 5 * x, 1 + 5 * y, 3, 3) for bit, (x, y) in enumerate(_DOTS) if dots >> bit & 1
        ]
        for dots in range(256)
    },
}  # fmt: skip
_SHADES = {"░": 0.25, "▒": 0.5, "▓": 0.75}


def _colours(style):
    def hex_of(colour, default):
        return default if colour is None or colour.is_default else colour.get_truecolor(MONOKAI).hex

    ink, paper = hex_of(style.color, "#d0d0d0"), hex_of(style.bgcolor, "#101010")
    return (paper, ink) if style.reverse else (ink, paper)


def _box(column, row, left, top, width, height):
    return f"M{column * WIDTH + left:g} {row * HEIGHT + top:g}h{width:g}v{height:g}h-{width:g}z"


def to_svg(rows):
    """`rows` holds Rich's segments, of characters that are one cell wide."""
    papers, shapes, texts = defaultdict(list), defaultdict(list), []
    for y, row in enumerate(rows):
        x = 0
        for text, style, _ in row:
            ink, paper = _colours(style)
            papers[paper].append(_box(x, y, 0, 0, len(text) * WIDTH, HEIGHT))
            for at, glyph in enumerate(text, x):
                for shape in _SHAPES.get("█" if glyph in _SHADES else glyph, ()):
                    shapes[ink, _SHADES.get(glyph, 1)].append(_box(at, y, *shape))
            looks = {"font-weight": style.bold and "bold", "opacity": style.dim and 0.5}
            looks |= {"fill": ink, "y": y * HEIGHT + 15}
            attributes = " ".join(f'{name}="{value}"' for name, value in looks.items() if value)
            plain = "".join(" " if c in _SHAPES or c in _SHADES else c for c in text)
            start = 0
            for word in plain.split():  # each is placed, so that no font's widths add up to a shift
                start = plain.index(word, start)
                texts.append(
                    f'<text x="{(x + start) * WIDTH}" {attributes}>{html.escape(word)}</text>'
                )
                start += len(word)
            if style.underline:
                shapes[ink, 1].append(_box(x, y, 0, 18, len(text) * WIDTH, 1))
            x += len(text)
    width, height = x * WIDTH + 2 * MARGIN, len(rows) * HEIGHT + 2 * MARGIN
    page = _colours(rows[-2][-1][1])[1]  # the end of the row above the footer
    del papers[page]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
            'font-family="Menlo, DejaVu Sans Mono, monospace" font-size="16.6">',
            f'<rect width="{width}" height="{height}" rx="8" fill="{page}"/>',
            f'<g transform="translate({MARGIN} {MARGIN})" shape-rendering="crispEdges">',
            *(f'<path fill="{paper}" d="{"".join(boxes)}"/>' for paper, boxes in papers.items()),
            *(
                f'<path fill="{ink}" opacity="{opacity}" d="{"".join(boxes)}"/>'
                for (ink, opacity), boxes in shapes.items()
            ),
            *texts,
            "</g></svg>\n",
        ]
    )
