"""Events and pending commands, as lines."""

import time

from rich.text import Text

from marltui import formatting
from marltui.tui import palette
from marltui.tui.feed import Snapshot
from marltui.tui.widgets.text import Label

_COLOURS = {
    "pending": palette.WAITING,
    "notice": palette.WAITING,
    "applied": palette.GOOD,
    "finished": palette.GOOD,
    "refused": palette.BAD,
    "failed": palette.BAD,
}


def outcome_line(kind: str, message: str, width: int = 0) -> Text:
    style = _COLOURS.get(kind, palette.MUTED)
    return Text.assemble((kind.ljust(width), style), " ", formatting.printable(message))


def event_lines(snapshot: Snapshot, most: int) -> Text:
    """The newest events, then the commands of any viewer that still wait for an answer."""
    lines = [
        Text.assemble(
            (time.strftime("%T", time.localtime(event.time)), palette.MUTED),
            (f" {f'i{event.iteration}':<5} ", palette.MUTED),
            outcome_line(event.kind, event.message, width=10),
        )
        for event in snapshot.events[-most:]
    ]
    lines += [
        Text.assemble(" " * 15, outcome_line("pending", str(letter.command), width=10))
        for letter in snapshot.pending
    ]
    return Text("\n").join(lines[-most:])


class RecentEvents(Label):
    BORDER_TITLE = "events"

    def show_events(self, snapshot: Snapshot) -> None:
        self.show(event_lines(snapshot, max(self.size.height, 1)))
