"""A whole frame: the screen, the outcome of the last command, the footer, and any dialog."""

from collections.abc import Sequence
from typing import NamedTuple

from marltui.tui.draw.marks import kind_role
from marltui.tui.draw.text import Block, Line, banner, fit, joined, sized, width_of, wrap
from marltui.tui.keys import Key
from marltui.tui.views import Modal, Screen

LEAST_WIDTH, LEAST_HEIGHT = 24, 6
"""A smaller terminal shows a corner of a frame of this size."""
MOST_OUTCOME_LINES = 4


class Outcome(NamedTuple):
    kind: str
    message: str


def compose_frame(
    screen: Screen,
    dialog: Modal | None,
    outcome: Outcome | None,
    offered: Sequence[Key],
    terminal_width: int,
    terminal_height: int,
) -> Block:
    width, height = max(terminal_width, LEAST_WIDTH), max(terminal_height, LEAST_HEIGHT)
    body = sized(screen.draw(width, height - 2), height - 2)
    body.append([(f"{screen.note} ".rjust(width), "muted")] if screen.note else [])
    if outcome is not None:
        lead = [(f" {outcome.kind} " if outcome.kind else " ", kind_role(outcome.kind))]
        lines = wrap(outcome.message, width - 1, lead=lead)[:MOST_OUTCOME_LINES]
        body[-len(lines) :] = lines
    frame = [*body, _footer(screen, offered, width)]
    if dialog is not None:
        frame = dialog.cover([fit(line, width) for line in frame], width)
    return [fit(line, terminal_width) for line in frame[:terminal_height]]


def _footer(screen: Screen, offered: Sequence[Key], width: int) -> Line:
    """As many of the screen's hints as fit. Those for help and for leaving always do."""
    words = {"back": screen.back_word, **screen.footer_words}
    hints = {
        key.action: [(key.labels[0], "accent bold"), (f" {word}", "")]
        for key in offered
        if key.footer and (word := words.get(key.action, key.footer))
    }
    right = [*joined([hints["help"], hints["back"]]), (" ", "")]
    left = [hints[action] for action in (*screen.hints, "palette") if action in hints]
    while left and width_of(joined(left)) + width_of(right) + 3 > width:
        left.pop()
    return banner([(" ", ""), *joined(left)], right, width)
