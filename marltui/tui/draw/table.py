"""Tables that give up their least needed columns as the terminal narrows."""

from collections.abc import Sequence
from typing import NamedTuple

from marltui.tui.draw.text import Block, Line, Span, fit, joined, styled, width_of


class Column(NamedTuple):
    title: str
    right: bool = False
    optional: int = 0
    """The column with the highest number is left out first. One with 0 always stays."""
    most: int = 1000
    least: int | None = None
    """The width that the last column is cut down to before another is left out."""


def table(
    columns: Sequence[Column], rows: Sequence[Sequence[Line]], width: int, roomy: bool = True
) -> Block:
    """The heading, then the rows. An optional column with nothing in it is left out."""
    widths = {}
    for position, column in enumerate(columns):
        content = max((width_of(row[position]) for row in rows), default=0)
        if content or not column.optional:
            widths[position] = min(max(content, len(column.title)), column.most)

    def needed(gap: int) -> int:
        return sum(min(w, columns[at].least or w) + gap for at, w in widths.items()) - gap

    while needed(1) > width:
        spare = max(widths, key=lambda position: columns[position].optional)
        if not columns[spare].optional:
            break
        del widths[spare]
    gap = "  " if roomy and needed(2) <= width else " "

    def lay(cells: Sequence[Line]) -> Line:
        placed = (_aligned(cells[at], w, columns[at].right) for at, w in widths.items())
        *body, last = placed
        while last and last[-1][0].isspace():  # or the padding would be taken for a cut
            last.pop()
        return fit(joined([*body, last], gap), width)

    return [lay([[(column.title, "muted")] for column in columns]), *map(lay, rows)]


def pointed_table(
    columns: Sequence[Column],
    rows: Sequence[Sequence[Line]],
    chosen: int,
    width: int,
    marks: Sequence[Span] = (),
) -> Block:
    """A table with a pointer on the chosen row. `marks` has a span for each row's gutter."""
    heading, *lines = table(columns, rows, width - 2)
    return [
        pointed(heading, False, width),
        *(pointed(x, n == chosen, width, *marks[n : n + 1]) for n, x in enumerate(lines)),
    ]


def _aligned(cell: Line, width: int, right: bool) -> Line:
    return fit([(" " * (width - width_of(cell)), ""), *cell] if right else cell, width)


def pointed(line: Line, chosen: bool, width: int, mark: Span = (" ", "")) -> Line:
    """A row of a list. The arrow shows the cursor where there is no colour."""
    if not chosen:
        return [(" ", ""), mark, *line]
    return styled(fit([("›", "accent"), mark, *line], width), "cursor")
