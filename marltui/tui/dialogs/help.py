"""Every key, and the palette that finds what one does by name."""

from marltui.errors import MarltuiError
from marltui.runs.filtering import words_of
from marltui.tui import keys
from marltui.tui.controls import Cursor, Field, Scroll, matches
from marltui.tui.dialogs.base import Dialog, entry
from marltui.tui.draw.text import Block, Line, beside, highlighted, sized, spread
from marltui.tui.session import Session
from marltui.tui.views import Choice

COLUMN_WIDTH = 66


class HelpDialog(Dialog):
    title, hint = "Keys", "j k scroll · Esc closes"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._scroll = Scroll()
        self._here = {key for key, _ in session.actions()}
        self.do_move, self.do_page = self._scroll.do_move, self._scroll.do_page
        self.do_top, self.do_bottom = self._scroll.do_top, self._scroll.do_bottom

    do_help = Dialog.close

    def cover(self, frame: Block, width: int) -> Block:
        self.width = max(min((width - 4) // COLUMN_WIDTH, 2), 1) * COLUMN_WIDTH + 5
        return super().cover(frame, width)

    def body(self, width: int, height: int) -> Block:
        sections = [self._section(title) for title in keys.SECTIONS]
        half = len(sections) // 2 if width >= 2 * COLUMN_WIDTH else len(sections)
        columns = [
            ([line for section in part for line in section][:-1], min(COLUMN_WIDTH, width))
            for part in (sections[:half], sections[half:])
            if part
        ]
        return self._scroll.lines(beside(columns), height)

    def _section(self, title: str) -> Block:
        """Keys that do nothing on this screen are muted."""
        lines = [
            [
                (f"{' '.join(key.labels):<10}", "accent bold" if key in self._here else "muted"),
                (key.help, "" if key in self._here else "muted"),
            ]
            for key in keys.SECTIONS[title]
        ]
        return [[(title, "bold underline")], *lines, []]


class Palette(Dialog):
    title, hint = "Commands", "↑↓ choose · Enter does it · Esc cancels"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.field = self._field = Field(placeholder="a few letters of a command, run or metric")
        passed_over = (*keys.SECTIONS["Move"], *(k for k in keys.KEYS if k.action == "palette"))
        self._all = [
            Choice(key.help, key.labels[0], act)
            for key, act in sorted(session.actions(), key=lambda pair: _rank(pair[0]))
            if key not in passed_over
        ] + session.screen.places
        self._cursor = Cursor()
        self.do_move, self.do_page = self._cursor.do_move, self._cursor.do_page
        self._find()

    def type(self, key: str) -> bool:
        if taken := super().type(key):
            self._find()
        return taken

    def confirm(self) -> None:
        if not self._found:
            raise MarltuiError(f"Nothing here matches {self._field.text}.")
        self.close()  # first, since the command may open another dialog
        self._found[self._cursor.index].act()

    def body(self, width: int, height: int) -> Block:
        def label(at: int) -> Line:
            text, note, _ = self._found[at]
            found = highlighted([(text, "")], words_of(self._field.text))
            return spread(found, [(f" {note}", "accent")], width - 2)

        rows = min(height - 1, 14)
        return [entry(self._field, width), *sized(self._cursor.draw(label, width, rows), rows)]

    def _find(self) -> None:
        words = words_of(self._field.text)
        found = [choice for choice in self._all if matches(choice.text, words)]
        self._found = sorted(found, key=lambda x: not x.text.lower().startswith(tuple(words[:1])))
        self._cursor.items, self._cursor.index = [choice.text for choice in self._found], 0


def _rank(key: keys.Key) -> tuple[bool, int]:
    return key in keys.SECTIONS["Anywhere"], keys.KEYS.index(key)
