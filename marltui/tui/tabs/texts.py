"""The tabs that are lines to read and search: events, the log and the config."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from marltui.config.dotted import spelled
from marltui.runs.filtering import words_of
from marltui.tui.controls import Scroll, matches
from marltui.tui.draw.run import event_parts
from marltui.tui.draw.text import Block, Line, highlighted, notice, wrap
from marltui.tui.tabs.base import Shown, Tab

MOST_CHARACTERS_A_LINE = 4000


class Item(NamedTuple):
    lead: Line
    text: str
    role: str = ""

    def __str__(self) -> str:
        return "".join(text for text, _ in self.lead) + self.text


class _TextTab(Tab):
    hints: Sequence[str] = ("filter", "pause", "checkpoint", "edit")
    query = ""
    follows = True
    when_empty: str

    def __init__(self, run: Shown) -> None:
        super().__init__(run)
        self._scroll = Scroll(self.follows)
        self._found: tuple[object, list[Item]] = (None, [])
        self.handlers = [self._scroll]

    @property
    @abstractmethod
    def sources(self) -> object:
        """What the items are made from."""

    @abstractmethod
    def items(self) -> list[Item]: ...

    def draw(self, width: int, height: int) -> Block:
        words = words_of(self.query or "")
        if (inputs := (self.sources, words)) != self._found[0]:
            items = self.items()
            self._found = inputs, [x for x in items if matches(str(x), words)] if words else items

        def rows_of(item: Item) -> Block:
            rows = wrap(item.text[:MOST_CHARACTERS_A_LINE], width, item.role, item.lead)
            return [highlighted(row, words, "warn reverse") for row in rows]

        rows = self._scroll.draw(self._found[1], rows_of, height)
        searched = f"/{self.query}" if self.query else ""
        self.note = "  ".join(filter(None, (searched, self._scroll.position)))
        if rows or not self.run.snapshot.topics.issuperset(self.topics):
            return rows
        unmatched = f"Nothing matches {self.query}. Esc drops the filter."
        return notice(unmatched if words else self.when_empty, width, height)


class EventsTab(_TextTab):
    when_empty = "Nothing has happened yet."

    @property
    def sources(self) -> object:
        return self.run.snapshot.events, self.run.snapshot.pending

    def items(self) -> list[Item]:
        return [Item(*event_parts(each)) for each in self.run.snapshot.happenings]


class LogTab(_TextTab):
    topics = ("log",)
    when_empty = "The learner has printed nothing yet."

    @property
    def sources(self) -> object:
        return (self.run.snapshot.log,)

    def items(self) -> list[Item]:
        return [Item([], line) for line in self.run.snapshot.log]


class ConfigTab(_TextTab):
    hints = ("filter", "edit", "fork", "rollback")
    topics = ("config",)
    follows = False
    when_empty = "The run has no config that can be read."

    @property
    def sources(self) -> object:
        return self.run.snapshot.config, self.run.status.changes

    def items(self) -> list[Item]:
        now, launched = self.run.snapshot.config, self.run.snapshot.launch_config
        changes = [
            Item([(f"after iteration {change.iteration}  ", "muted")], str(change.command), "warn")
            for change in self.run.status.changes
        ]
        changed, rest = [], []
        for key, value in now.items():
            if (was := spelled(launched.get(key))) == spelled(value):
                rest.append(Item([(f"{key}: ", "muted")], was))
            else:
                text = f"{spelled(value)}  (was {was})"
                changed.append(Item([(f"{key}: ", "bold")], text, "warn"))
        above = [*changes, *changed]
        return [*above, Item([], ""), *rest] if above else rest
