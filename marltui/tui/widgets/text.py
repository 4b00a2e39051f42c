"""Widgets that show text, and repaint only when it changes."""

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.widgets import Static

from marltui.tui import keys


class Label(Static):
    """Takes `Text` only, so that brackets in a name or a log line are never read as markup."""

    _shown: Text | None = None

    def show(self, text: Text) -> None:
        if text != self._shown:
            self._shown = text
            self.update(text)


class Line(Label):
    """One row, cut off at the edge."""


class TextPane(VerticalScroll):
    BINDINGS = keys.bindings("list")

    def __init__(self, *, id: str, follow: bool = False) -> None:
        super().__init__(id=id)
        self._follow = follow

    def compose(self) -> ComposeResult:
        yield Label()

    def show(self, text: Text) -> None:
        at_end = self.is_vertical_scroll_end
        self.query_one(Label).show(text)
        if self._follow and at_end:
            self.scroll_end()

    def action_cursor_down(self) -> None:
        self.scroll_down()

    def action_cursor_up(self) -> None:
        self.scroll_up()

    def action_scroll_top(self) -> None:
        self.scroll_home()

    def action_scroll_bottom(self) -> None:
        self.scroll_end()
