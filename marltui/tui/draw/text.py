"""Lines of text, as pairs of characters and a role that the theme gives a style.

Nothing here reads markup, and every line passes through `fit`, which drops escape codes. So a name
or a log line can only ever be text.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells, set_cell_size

from marltui import formatting

Span = tuple[str, str]
Line = list[Span]
Block = list[Line]


def inert(text: str) -> str:
    if text.isprintable():
        return text
    spaced = formatting.single_line(text.expandtabs(4))
    return "".join(filter(str.isprintable, spaced))


def width_of(line: Line) -> int:
    return sum(cell_len(inert(text)) for text, _ in line)


def fit(line: Line, width: int) -> Line:
    """The line at exactly `width` cells: padded, or cut with an ellipsis."""
    line = [(inert(text), role) for text, role in line if text]
    spare = width - width_of(line)
    if spare >= 0:
        return [*line, (" " * spare, "")] if spare else line
    return [*crop(line, 0, width - 1), ("…", "muted")] if width > 0 else []


def crop(line: Line, start: int, stop: int) -> Line:
    cropped, x = [], 0
    for given, role in line:
        size = cell_len(text := inert(given))
        if x < stop and x + size > start:
            kept = min(x + size, stop) - max(x, start)
            if x < start:  # cut from the left, by cutting the reverse from the right
                text = set_cell_size(text[::-1], x + size - start)[::-1]
            cropped.append((text if kept == size else set_cell_size(text, kept), role))
        x += size
    return cropped


def spread(left: Line, right: Line, width: int, fill: str = " ") -> Line:
    """A line with one part at each end. The left one is cut if they don't both fit."""
    room = width - width_of(right)
    if room < min(width // 4, 12):
        return fit(left, width)
    gap = room - width_of(left)
    return [*left, (fill * gap, "faint"), *right] if gap >= 0 else [*fit(left, room), *right]


def rule(title: str, width: int, note: str = "") -> Line:
    right = [(f" {note}", "muted")] if note else []
    return spread([(title, "bold"), (" ", "")], right, width, "─")


def styled(line: Line, role: str) -> Line:
    return [(text, f"{own} {role}") for text, own in line]


def banner(left: Line, right: Line, width: int) -> Line:
    """A bar across the top or the bottom of a screen."""
    return styled(spread(left, right, width), "bar")


def indented(block: Iterable[Line]) -> Block:
    """The block, moved right by the screen's margin of one cell."""
    return [[(" ", ""), *line] for line in block]


def joined(parts: Iterable[Line], separator: str = "  ") -> Line:
    line: Line = []
    for part in filter(None, parts):
        line += [(separator, "muted"), *part] if line else part
    return line


def wrap(text: str, width: int, role: str = "", lead: Sequence[Span] = ()) -> Block:
    """Wrap at spaces where possible. Later lines are indented as far as `lead` is wide."""
    indent = width_of(list(lead))
    if indent > width * 2 // 3:
        return [list(lead), *wrap(text, width, role)]
    room = max(width - indent, 2)
    first, *rest = (row for line in text.split("\n") for row in _rows(inert(line), room))
    return [[*lead, (first, role)], *([(" " * indent, ""), (row, role)] for row in rest)]


def _rows(text: str, width: int) -> Iterator[str]:
    while cell_len(text) > width:
        head = chop_cells(text[:width], width)[0]
        space = text.rfind(" ", width // 3, len(head) + 1)
        yield text[:space] if space > 0 else head
        text = text[space + 1 :] if space > 0 else text[len(head) :]
    yield text


def sized(block: Block, height: int) -> Block:
    return block[: max(height, 0)] + [[]] * (height - len(block))


def beside(columns: Sequence[tuple[Block, int]], gap: int = 1) -> Block:
    """Blocks side by side, each with its width."""
    rows = zip_longest(*(block for block, _ in columns))
    widths = [width for _, width in columns]
    return [
        joined((fit(cell or [], width) for cell, width in zip(row, widths, strict=True)), " " * gap)
        for row in rows
    ]


def centred(block: Block, width: int, height: int) -> Block:
    lines = [[(" " * ((width - width_of(line)) // 2), ""), *line] for line in block]
    return sized([[]] * ((height - len(block)) // 2) + lines, height)


def notice(text: str, width: int, height: int) -> Block:
    """Centred text, for where there is nothing to show yet."""
    return centred(wrap(text, min(width, 72), "muted"), width, height)


def highlighted(line: Line, words: Sequence[str], role: str = "bold underline") -> Line:
    for word in words:
        line = [piece for span in line for piece in _split(span, word, role)]
    return line


def _split(span: Span, word: str, found: str) -> Line:
    text, role = span
    if (at := text.lower().find(word)) < 0:
        return [span]
    end = at + len(word)
    return [(text[:at], role), (text[at:end], f"{role} {found}"), (text[end:], role)]
