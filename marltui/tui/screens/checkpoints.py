"""The dialogs that start from a checkpoint: rolling back, and forking."""

from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Input, OptionList, Static

from marltui.runs.checkpoints import SavedCheckpoint
from marltui.runs.commands import Rollback
from marltui.runs.run import Run
from marltui.runs.status import Status
from marltui.tui.screens.dialogs import Dialog, Plan


class _CheckpointDialog(Dialog):
    def __init__(self, status: Status, saved: list[SavedCheckpoint]) -> None:
        super().__init__()
        self._status, self._saved = status, saved[::-1]
        self._undoes = {change.undo: change.command for change in status.changes if change.undo}

    @property
    def _checkpoint(self) -> str | None:
        return self._saved[self.query_one(OptionList).highlighted or 0].id if self._saved else None

    def _list(self) -> Static | OptionList:
        if not self._saved:
            return Static("\nThere is no checkpoint yet. Close this, and press c.\n")
        return OptionList(*(Text(f"{each.id:<14}{self._about(each)}") for each in self._saved))

    def _about(self, saved: SavedCheckpoint) -> str:
        return f"before {self._undoes[saved.id]}" if saved.id in self._undoes else saved.reason


class RollbackDialog(_CheckpointDialog):
    def compose(self) -> ComposeResult:
        with self.frame(
            f"Roll back {self._status.id}?", "↑↓ checkpoint · Enter rolls back · Esc cancels"
        ):
            yield Static("What came after it leaves the history, and stays on disk.")
            yield self._list()

    def on_mount(self) -> None:
        ids = [saved.id for saved in self._saved]
        if undo := next((each for each in reversed(self._undoes) if each in ids), None):
            self.query_one(OptionList).highlighted = ids.index(undo)

    def chosen(self) -> Plan | None:
        return Rollback(to=self._checkpoint) if self._saved else None


class ForkDialog(_CheckpointDialog):
    AUTO_FOCUS = "Input"

    def compose(self) -> ComposeResult:
        with self.frame(f"Fork {self._status.id}", "↑↓ checkpoint · Enter forks · Esc cancels"):
            yield Static("A new run goes on from the checkpoint. This one is left as it is.")
            yield self._list()
            yield Input(placeholder="overrides, like experiment.gamma=0.95", compact=True)

    def chosen(self) -> Plan | None:
        at, overrides = self._checkpoint, self.query_one(Input).value.split()

        def start(run: Run) -> Run:
            from marltui.supervisor.forking import fork  # brings Hydra, which is slow to import

            return fork(run, at, overrides, name=None)

        return start if self._saved else None
