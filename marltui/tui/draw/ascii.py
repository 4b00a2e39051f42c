"""Stand-ins for every glyph that the dashboard draws, for a terminal without UTF-8."""

from rich.cells import cell_len

_GLYPHS = {
    "-": "─–▄", "=": "━▅▒", "|": "│┤", ":": "┊░", "+": "╭╮╰╯└✓▆", ">": "›→", "<": "←≤",
    "^": "↑▲", "v": "↓▼", "~": "…", ".": "·▂", "_": "▁", ",": "▃", "*": "●▇", "o": "○",
    "#": "█■", "%": "▓", '"': "‖", "x": "✗×",
    " ": "▀",  # a picture keeps the lower of its two pixels, which is the background
}  # fmt: skip
_UPPER_DOTS, _LOWER_DOTS = 0b00011011, 0b11100100


def _braille(dots: int) -> str:
    return " '.:"[bool(dots & _UPPER_DOTS) + 2 * bool(dots & _LOWER_DOTS)]


STAND_INS = {ord(glyph): plain for plain, glyphs in _GLYPHS.items() for glyph in glyphs}
STAND_INS |= {0x2800 + dots: _braille(dots) for dots in range(256)}


def to_ascii(text: str) -> str:
    """The result is as wide as the text."""
    text = text.translate(STAND_INS)
    if text.isascii():
        return text
    return "".join(each if each.isascii() else "?" * cell_len(each) for each in text)
