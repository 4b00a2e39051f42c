"""Small dialogs: Enter confirms, Esc closes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import OptionList, Static

from marltui.errors import MarltuiError
from marltui.runs.commands import Command
from marltui.runs.run import Run
from marltui.tui import keys, palette

Plan = Command | Callable[[Run], Command | Run]
"""A command, or something to do off the UI thread that gives a command or a new run."""


class Dialog(ModalScreen[Plan | None]):
    BINDINGS = keys.bindings("dialog")

    @contextmanager
    def frame(self, title: str, hint: str) -> Iterator[None]:
        with VerticalScroll(classes="dialog") as box:
            box.border_title, box.border_subtitle = Text(title), Text(hint)
            yield

    def chosen(self) -> Plan | None:
        """Raises while what is entered can't work. The dialog then stays open."""
        return None

    def action_confirm(self) -> None:
        with suppress(MarltuiError):
            self._close(self.chosen())

    def action_cancel(self) -> None:
        self._close(None)

    def action_move(self, step: int) -> None:
        """The arrows move in the dialog's list, also while its input has the focus."""
        for options in self.query(OptionList):
            options.highlighted = ((options.highlighted or 0) + step) % options.option_count
        if not self.query(OptionList):
            self.query_one(VerticalScroll).scroll_relative(y=step)

    def action_vary(self) -> None:
        """Tab, in a dialog that has a second choice to make."""

    def _close(self, plan: Plan | None) -> None:
        if self.is_active:  # a key that repeats may arrive again before the dialog is gone
            self.dismiss(plan)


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
