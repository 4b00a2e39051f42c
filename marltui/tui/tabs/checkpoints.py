"""The run's checkpoints, newest first. Forking, rolling back, scoring and watching start here."""

import time
from collections.abc import Mapping

import numpy as np

from marltui import formatting
from marltui.runs.state.checkpoints import SavedCheckpoint, best_of
from marltui.tui.controls import Cursor
from marltui.tui.draw.marks import value
from marltui.tui.draw.run import reason_for
from marltui.tui.draw.table import Column, pointed_table
from marltui.tui.draw.text import Block, Line, joined, notice
from marltui.tui.tabs.base import Shown, Tab

Scores = dict[str, float] | None
"""Each group's return. None while the evaluation is under way."""


class CheckpointsTab(Tab):
    hints = ("watch", "evaluate", "fork", "rollback", "checkpoint")
    topics = ("checkpoints",)

    def __init__(self, run: Shown) -> None:
        super().__init__(run)
        self.cursor = Cursor()
        self.scores: dict[str, Scores] = {}
        self.handlers = [self.cursor]

    def draw(self, width: int, height: int) -> Block:
        saved, cursor = self.run.snapshot.checkpoints[::-1], self.cursor
        cursor.follow([each.id for each in saved])
        if not saved:
            ended = self.run.status.state.ended
            words = "It ended without a checkpoint." if ended else "No checkpoint yet. c takes one."
            return notice(words if self.run.snapshot.topics else "", width, height)
        columns = (
            Column("Checkpoint"),
            Column("Frames", right=True, optional=3),
            Column("Taken", optional=4),
            Column("Score" if self.run.status.score else "Returns", optional=2, most=40),
            Column("Evaluated", optional=1),
            Column("Reason", least=32),
        )
        shown, best = cursor.window(height - 1), best_of(list(reversed(saved)))
        self.note = f"{cursor.index + 1} of {len(saved)}"
        rows = [self._row(saved[at], best) for at in shown]
        return pointed_table(columns, rows, cursor.row, width)

    def _row(self, saved: SavedCheckpoint, best: dict[str, str]) -> list[Line]:
        run, scores = self.run, self.scores.get(saved.id, {})
        trained = {name: self._return_at(name, saved.iteration) for name in run.status.groups}
        score = value(saved.score.value if saved.score else None)
        prizes = [(f", best for {g}", run.role_of(g)) for g, at in best.items() if at == saved.id]
        return [
            [(saved.id, "")],
            [(formatting.number(saved.frames), "")],
            [(time.strftime("%b %d %H:%M", time.localtime(saved.created)), "muted")],
            score if run.status.score else self._in_colours(trained),
            [("playing…", "warn")] if scores is None else self._in_colours(scores),
            [(reason_for(saved, run.status), ""), *prizes],
        ]

    def _in_colours(self, returns: Mapping[str, float | None]) -> Line:
        return joined(value(x, self.run.role_of(name)) for name, x in returns.items())

    def _return_at(self, group: str, iteration: int) -> float | None:
        if (points := self.run.history.get(f"return/{group}")) is None:
            return None
        before = np.searchsorted(points["iteration"], np.uint32(iteration), "right")
        return float(points["value"][before - 1]) if before else None
