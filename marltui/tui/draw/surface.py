"""The one widget: it shows a frame, and sends the terminal only the cells that differ."""

import sys
from collections.abc import Callable, Iterator
from os.path import commonprefix

from rich.cells import cell_len
from rich.segment import Segment
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from marltui.tui.draw.ascii import to_ascii
from marltui.tui.draw.text import Block, Line
from marltui.tui.draw.theme import Theme


class Surface(Widget):
    ALLOW_SELECT = False

    def __init__(self, theme: Theme, resized: Callable[[], None]) -> None:
        super().__init__()
        self._theme, self._resized = theme, resized
        self._frame: Block = []
        stdout = sys.__stdout__  # Textual replaces `sys.stdout` while it runs
        self._encode = str if stdout and stdout.encoding == "utf-8" else to_ascii

    def on_resize(self) -> None:
        self._frame = []  # the terminal may have reflowed what it had
        self._resized()

    def render_lines(self, crop: Region) -> list[Strip]:
        """Textual calls this for its own repaints, as after a resize."""
        lines = (self._frame[y] if y < len(self._frame) else [] for y in crop.line_range)
        page = self._theme.style("")
        return [self._strip(line).crop_extend(crop.x, crop.right, page) for line in lines]

    def show(self, frame: Block, theme: Theme) -> int:
        """Show lines that are as wide as the terminal, and return how many bytes that took.

        Textual would send each changed row from its left edge, several times as many.
        """
        before = self._frame if theme == self._theme else []
        self._frame, self._theme = frame, theme
        output = []
        for y, line in enumerate(frame):
            old = before[y] if y < len(before) else []
            if line != old:
                for x, run in changed_runs(old, line):
                    move = f"\x1b[{y + 1};{x + 1}H"
                    output.append(move + self._strip(run).render(self.app.console))
        text = "".join(output)
        if text and (driver := self.app._driver) is not None:
            driver.write(text)
        return len(text.encode())

    def _strip(self, line: Line) -> Strip:
        style, encode = self._theme.style, self._encode
        return Strip([Segment(encode(text), style(role)) for text, role in line]).simplify()


def changed_runs(old: Line, new: Line) -> Iterator[tuple[int, Line]]:
    """The stretches of `new` to draw over `old`, each with the column where it begins."""
    known = {x: (text, role) for x, text, role in _placed(old)}
    start = end = 0
    run: Line = []
    for x, text, role in _placed(new):
        was, old_role = known.get(x, ("", None))
        if role == old_role:
            if text == was:
                continue
            if cell_len(text) == len(text) == len(was) == cell_len(was):
                head = len(commonprefix([was, text]))
                tail = len(commonprefix([was[::-1], text[::-1]]))
                x, text = x + head, text[head : len(text) - tail]
        if run and x != end:
            yield start, run
            run = []
        if not run:
            start = x
        run.append((text, role))
        end = x + cell_len(text)
    if run:
        yield start, run


def _placed(line: Line) -> Iterator[tuple[int, str, str]]:
    x = 0
    for text, role in line:
        yield x, text, role
        x += cell_len(text)
