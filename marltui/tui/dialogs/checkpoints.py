"""The dialogs that start from a checkpoint: rolling back, and forking."""

from collections.abc import Callable

from marltui.config.commands import Rollback
from marltui.errors import MarltuiError
from marltui.runs.control.status import Status
from marltui.runs.run import Run
from marltui.runs.state.checkpoints import SavedCheckpoint
from marltui.tui.controls import Cursor, Field
from marltui.tui.dialogs.base import Dialog, entry
from marltui.tui.draw.run import reason_for
from marltui.tui.draw.text import Block, Line, wrap
from marltui.tui.session import Session

MOST_LISTED = 10


class _CheckpointDialog(Dialog):
    explanation: str

    def __init__(self, session: Session, status: Status, preferred: list[str | None]) -> None:
        """The cursor starts on the first `preferred` checkpoint that exists, or on the newest."""
        super().__init__(session)
        self._status, self._cursor = status, Cursor()
        self._saved: list[SavedCheckpoint] = []

        def take(saved: list[SavedCheckpoint]) -> None:
            self._saved = saved[::-1]
            self._cursor.follow(ids := [each.id for each in self._saved])
            self._cursor.select(next((each for each in preferred if each in ids), None))

        self.load(Run(status.path).checkpoints.saved, take)

    def do_move(self, step: int) -> None:
        self._cursor.cycle(step)

    def chosen(self) -> str:
        if self._cursor.item is None:
            raise MarltuiError("Esc closes this.")
        return self._cursor.item

    def body(self, width: int, height: int) -> Block:
        def label(at: int) -> Line:
            saved = self._saved[at]
            return [(f"{saved.id:<14}", ""), (reason_for(saved, self._status), "muted")]

        above = [*wrap(self.explanation, width), []]
        below = [[], entry(self.field, width)] if self.field else []
        rows = min(height - len(above) - len(below), MOST_LISTED)
        absent = [("There is no checkpoint yet. c takes one." if self.ready else "", "warn")]
        return [*above, *(self._cursor.draw(label, width, rows) or [absent]), *below]


class RollbackDialog(_CheckpointDialog):
    hint = "↑↓ checkpoint · Enter rolls back · Esc cancels"
    explanation = "What came after it leaves the history, and stays on disk."

    def __init__(
        self, session: Session, status: Status, at: str | None, send: Callable[[Rollback], None]
    ) -> None:
        super().__init__(session, status, [at, *(each.undo for each in reversed(status.changes))])
        self.title, self._send = f"Roll back {status.id}?", send

    def confirm(self) -> None:
        self._send(Rollback(to=self.chosen()))


class ForkDialog(_CheckpointDialog):
    hint = "↑↓ checkpoint · Enter forks · Esc cancels"
    explanation = "A new run goes on from the checkpoint. This one is left as it is."

    def __init__(
        self,
        session: Session,
        status: Status,
        at: str | None,
        fork: Callable[[str, list[str]], object],
    ) -> None:
        super().__init__(session, status, [at])
        self.title, self._fork = f"Fork {status.id}", fork
        self.field = self._overrides = Field(placeholder="overrides, like experiment.gamma=0.99")

    def confirm(self) -> None:
        self._fork(self.chosen(), self._overrides.text.split())
