"""The box that dialogs are drawn in, and the two simplest things that open over a screen."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TypeVar

from marltui.errors import MarltuiError, one_line
from marltui.tui.controls import Field
from marltui.tui.draw.text import Block, Line, crop, fit, spread, width_of, wrap
from marltui.tui.session import Session
from marltui.tui.threads import or_why_not
from marltui.tui.views import Modal

T = TypeVar("T")


class Dialog(Modal):
    title: str
    hint: str
    width = 72
    field: Field | None = None
    """The field that typing goes to."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.problem = ""

    @abstractmethod
    def body(self, width: int, height: int) -> Block: ...

    def confirm(self) -> None:
        """Act on what was entered. If that can't work this raises, and the dialog stays open."""

    def close(self) -> None:
        if self.session.dialog is self:
            self.session.dialog = None

    do_escape = do_back = close

    def type(self, key: str) -> bool:
        self.problem = ""
        return self.field is not None and self.field.type(key)

    def do_open(self) -> None:
        self.close_after(self.confirm)

    def close_after(self, act: Callable[[], None]) -> None:
        try:
            act()
        except MarltuiError as error:
            self.problem = one_line(error)
        else:
            self.close()

    def load(self, read: Callable[[], T], take: Callable[[T], None]) -> None:
        """Read what the dialog needs off the UI thread. Keys wait for that, but for Esc."""

        async def loading() -> None:
            if isinstance(result := await or_why_not(read), str):
                self.problem = result
            else:
                take(result)
            self.ready = True
            if self.session.dialog is self:
                self.session.release_keys()

        self.ready = False
        self.session.start(loading)

    def cover(self, frame: Block, width: int) -> Block:
        outer = min(self.width, width)
        outer = width if width - outer < 16 else outer
        inner, room = outer - 4, len(frame) - 2
        problem = wrap(self.problem, inner, "bad")[:4] if self.problem else []
        lines = [*self.body(inner, room - len(problem))[: max(room - len(problem), 1)], *problem]
        edge = "accent"
        box = [
            _border("╭", "╮", [(f" {self.title} ", "bold")], [], outer),
            *([("│ ", edge), *fit(line, inner), (" │", edge)] for line in lines[:room]),
            _border("╰", "╯", [], [(f" {self.hint} ", "muted")], outer),
        ]
        left, top = (width - outer) // 2, max((len(frame) - len(box)) // 2, 0)
        dimmed = [[("".join(text for text, _ in line), "faint")] for line in frame]
        for y, line in enumerate(box, top):
            dimmed[y] = [*crop(dimmed[y], 0, left), *line, *crop(dimmed[y], left + outer, width)]
        return dimmed


def _border(first: str, last: str, left: Line, right: Line, width: int) -> Line:
    inner = width - 4
    left, right = (fit(x, inner) if width_of(x) > inner else x for x in (left, right))
    fill = "─" * (inner - width_of(left) - width_of(right))
    return [(f"{first}─", "accent"), *left, (fill, "accent"), *right, (f"─{last}", "accent")]


def entry(field: Field, width: int) -> Line:
    return [("> ", "accent"), *field.draw(width - 2)]


class Confirmation(Dialog):
    def __init__(
        self, session: Session, verb: str, subject: str, consequence: str, act: Callable[[], None]
    ) -> None:
        super().__init__(session)
        self.title, self.hint = f"{verb.capitalize()} {subject}?", f"Enter {verb}s · Esc cancels"
        self._consequence, self._act = consequence, act

    def body(self, width: int, height: int) -> Block:
        return wrap(self._consequence, width)

    def confirm(self) -> None:
        self._act()


class FilterPrompt(Modal):
    """A line of input that takes the footer's place, and filters at each key."""

    def __init__(self, session: Session, query: str, apply: Callable[[str], None]) -> None:
        self._session, self._apply = session, apply
        self._field = Field(query, "words to find; !word to leave out")

    def type(self, key: str) -> bool:
        if taken := self._field.type(key):
            self._apply(self._field.text.strip())
        return taken

    def do_open(self) -> None:
        self._session.dialog = None

    def do_escape(self) -> None:
        self._apply("")
        self._session.dialog = None

    def cover(self, frame: Block, width: int) -> Block:
        hint = [(" Enter keeps · Esc drops ", "muted")] if width >= 60 else []
        typed = [(" /", "accent bold"), *self._field.draw(width - 2 - width_of(hint))]
        return [*frame[:-1], spread(typed, hint, width)]
