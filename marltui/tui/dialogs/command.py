"""A form for any live command, with a line for each of its verb's parameters."""

from collections.abc import Callable
from typing import Any

from marltui.config.verbs import Command, Verb
from marltui.tui.controls import Cursor, Field
from marltui.tui.dialogs.base import Dialog
from marltui.tui.draw.text import Block, Line, wrap
from marltui.tui.session import Session

LABEL_WIDTH = 12


class Form(Dialog):
    """A dialog with a line for each field."""

    def __init__(self, session: Session, about: str, fields: dict[str, Field]) -> None:
        super().__init__(session)
        self._about, self.fields, self._cursor = about, fields, Cursor(list(fields))
        self.field = next(iter(fields.values()), None)

    def do_panel(self, step: int) -> None:
        self._cursor.cycle(step)
        self.field = self.fields.get(self._cursor.item or "")

    def body(self, width: int, height: int) -> Block:
        def label(at: int) -> Line:
            field = self.fields[name := self._cursor.items[at]]
            text = (
                field.draw(width - LABEL_WIDTH - 2) if field is self.field else [(field.text, "")]
            )
            return [(f"{name:<{LABEL_WIDTH}}", ""), *text]

        return [*wrap(self._about, width), [], *self._cursor.draw(label, width, len(self.fields))]


class CommandDialog(Form):
    hint = "Tab next · Enter sends · Esc cancels"

    def __init__(
        self, session: Session, verb: Verb[Any], subject: str, send: Callable[[Command], None]
    ) -> None:
        fields = {x.name: Field(placeholder=y.help or y.placeholder) for x, y in verb.usages}
        super().__init__(session, verb.summary, fields)
        self.title, self._verb, self._send = f"{verb.name.capitalize()} {subject}", verb, send

    def confirm(self) -> None:
        typed: dict[str, Any] = {}
        for parameter, _ in self._verb.usages:
            text = self.fields[parameter.name].text.strip()
            is_words = parameter.kind is parameter.VAR_POSITIONAL
            typed[parameter.name] = text.split() if is_words else text or None
        self._send(self._verb.from_text(typed))
