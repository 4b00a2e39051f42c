"""Small parts that keep a position between frames: a cursor, a scroll and a line of input."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from rich.cells import cell_len

from marltui.tui.draw.table import pointed
from marltui.tui.draw.text import Block, Line, crop, inert

T = TypeVar("T")


class Cursor:
    """A place in a list. It stays on its item when the list changes around it."""

    def __init__(self, items: Sequence[str] = ()) -> None:
        self.items, self.index = items, 0
        self._top, self._page = 0, 1

    @property
    def item(self) -> str | None:
        return self.items[self.index] if self.items else None

    def follow(self, items: Sequence[str]) -> None:
        item, self.items = self.item, items
        self.select(item)
        self.do_move(0)

    def select(self, item: str | None) -> None:
        if item in self.items:
            self.index = self.items.index(item)

    @property
    def row(self) -> int:
        """The cursor's row in the last `window`."""
        return self.index - self._top

    def cycle(self, step: int) -> None:
        self.index = (self.index + step) % max(len(self.items), 1)

    def window(self, height: int) -> range:
        """The positions that show in so many rows."""
        self._page = height = max(height, 1)
        self._top = min(self._top, self.index, max(len(self.items) - height, 0))
        self._top = max(self._top, self.index - height + 1)
        return range(self._top, min(self._top + height, len(self.items)))

    def draw(self, label: Callable[[int], Line], width: int, height: int) -> Block:
        """The items that show, with a pointer. `label` takes an item's position."""
        return [pointed(label(at), at == self.index, width) for at in self.window(height)]

    def do_move(self, step: int) -> None:
        self.index = max(min(self.index + step, len(self.items) - 1), 0)

    def do_page(self, step: int) -> None:
        self.do_move(step * self._page)

    def do_top(self) -> None:
        self.index = 0

    def do_bottom(self) -> None:
        self.do_move(len(self.items))


class Scroll:
    """A view of entries that take a row or several. Only those in view are drawn."""

    def __init__(self, follow: bool = False) -> None:
        self._follows = self._pinned = follow
        self._top = self._last_top = 0
        self._page = 1
        self.position = ""
        """Words for which entries show, or nothing while all of them do."""

    def draw(self, entries: Sequence[T], rows_of: Callable[[T], Block], height: int) -> Block:
        self._last_top, used = len(entries), 0
        while (
            self._last_top and (used := used + len(rows_of(entries[self._last_top - 1]))) <= height
        ):
            self._last_top -= 1
        self._last_top = max(min(self._last_top, len(entries) - 1), 0)
        self._top = stop = self._last_top if self._pinned else min(self._top, self._last_top)
        rows: Block = []
        while stop < len(entries) and len(rows) < height:
            rows += rows_of(entries[stop])
            stop += 1
        self._page = max(stop - self._top - 1, 1)
        span = f"{self._top + 1}–{stop} of {len(entries)}"
        self.position = f"{span}, j k scroll" if self._last_top else ""
        return rows[: max(height, 0)]

    def lines(self, lines: Block, height: int) -> Block:
        return self.draw(lines, lambda line: [line], height)

    def do_move(self, step: int) -> None:
        self._top = max(min(self._top + step, self._last_top), 0)
        self._pinned = self._follows and self._top == self._last_top

    def do_page(self, step: int) -> None:
        self.do_move(step * self._page)

    def do_top(self) -> None:
        self.do_move(-self._top)

    def do_bottom(self) -> None:
        self.do_move(self._last_top)


class Field:
    """A line of input, with the usual keys for editing it."""

    def __init__(self, text: str = "", placeholder: str = "") -> None:
        self.placeholder = placeholder
        self.set(text)

    def set(self, text: str) -> None:
        self.text, self._caret = text, len(text)

    def type(self, key: str) -> bool:
        before, after = self.text[: self._caret], self.text[self._caret :]
        match key:
            case "backspace":
                before = before[:-1]
            case "delete":
                after = after[1:]
            case "ctrl+w":
                before = before[: before.rstrip().rfind(" ") + 1]
            case "ctrl+u":
                before = ""
            case "ctrl+k":
                after = ""
            case "left":
                before, after = before[:-1], before[-1:] + after
            case "right":
                before, after = before + after[:1], after[1:]
            case "home":
                before, after = "", self.text
            case "end" | "ctrl+e":
                before, after = self.text, ""
            case "space":
                before += " "
            case _ if len(key) == 1:
                before += inert(key)
            case _:
                return False
        self.text, self._caret = before + after, len(before)
        return True

    def draw(self, width: int, focused: bool = True) -> Line:
        text, role = (self.text, "") if self.text else (self.placeholder, "muted")
        if not focused:
            return [(text, role)]
        before, at, after = text[: self._caret], text[self._caret :][:1], text[self._caret + 1 :]
        start = max(cell_len(before) - width + 2, 0)
        return crop([(before, role), (at or " ", "reverse"), (after, role)], start, start + width)


def matches(text: str, words: Sequence[str]) -> bool:
    """Whether the text has every word, and none of those that begin with `!`."""
    text = text.lower()
    return all((word[1:] not in text) if word[0] == "!" else word in text for word in words)
