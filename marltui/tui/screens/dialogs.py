"""Small dialogs: Enter confirms, Esc closes."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from marltui.runs.commands import Command
from marltui.tui import keys, palette


class Dialog(ModalScreen[Command | None]):
    BINDINGS = keys.bindings("dialog")

    @contextmanager
    def frame(self, title: str, hint: str) -> Iterator[None]:
        with VerticalScroll(classes="dialog") as box:
            box.border_title, box.border_subtitle = Text(title), hint
            yield

    def chosen(self) -> Command | None:
        return None

    def action_confirm(self) -> None:
        self._close(self.chosen())

    def action_cancel(self) -> None:
        self._close(None)

    def _close(self, command: Command | None) -> None:
        if self.is_active:  # a key that repeats may arrive again before the dialog is gone
            self.dismiss(command)


class ConfirmDialog(Dialog):
    def __init__(self, command: Command, run_id: str, consequence: str) -> None:
        super().__init__()
        self._command, self._run_id, self._consequence = command, run_id, consequence

    def compose(self) -> ComposeResult:
        verb = self._command.name
        with self.frame(f"{verb.capitalize()} {self._run_id}?", f"Enter {verb}s · Esc cancels"):
            yield Static(self._consequence)

    def chosen(self) -> Command:
        return self._command


class HelpDialog(Dialog):
    def compose(self) -> ComposeResult:
        lines = [
            Text.assemble((f"{key.label:<8}", f"bold {palette.WAITING}"), key.help)
            for key in keys.KEYS
            if key.label
        ]
        with self.frame("Keys", "Esc closes"):
            yield Static(Text("\n").join(lines))
