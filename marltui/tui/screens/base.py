"""What the list of runs and a single run's screen have in common: the keys that act on a run."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from rich.text import Text
from textual.app import ComposeResult
from textual.message import Message
from textual.screen import Screen
from textual.widgets import Footer

from marltui.errors import MarltuiError
from marltui.runs.commands import Checkpoint, Command, Freeze, Kill, Resume, Stop
from marltui.runs.run import Run
from marltui.runs.status import Status
from marltui.supervisor.steering import pause_or_resume
from marltui.tui.screens.checkpoints import ForkDialog, RollbackDialog
from marltui.tui.screens.dialogs import ConfirmDialog, HelpDialog, Plan
from marltui.tui.screens.settings import EditDialog
from marltui.tui.screens.sharing import SharingDialog
from marltui.tui.widgets.text import Label

_STEERING = (
    "toggle_pause",
    "checkpoint",
    "share",
    "edit",
    "rollback",
    "fork",
    "freeze",
    "stop",
    "kill",
)


class SteeringScreen(Screen[None], inherit_bindings=False):
    @dataclass
    class Commanded(Message):
        run: Run
        plan: Plan

    def __init__(self, read_only: bool) -> None:
        super().__init__()
        self.read_only = read_only

    @property
    def target(self) -> Status | None:
        """The run that keys act on."""
        raise NotImplementedError

    @property
    def selected_group(self) -> str | None:
        return None

    def compose_foot(self) -> ComposeResult:
        yield Label(id="outcome")
        yield Footer(show_command_palette=False)

    def on_mount(self) -> None:
        self.watch(self.app, "outcome", self._show_outcome)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not (self.read_only and action in _STEERING)

    async def action_toggle_pause(self) -> None:
        if (target := self.target) is None:
            return
        if target.state.ended and target.saved_iteration < target.iteration:
            origin = f"iteration {target.saved_iteration}" if target.saved_iteration else "scratch"
            dropped = target.iteration - target.saved_iteration
            await self._confirm(
                Resume(),
                f"It starts again from {origin}. The {dropped} iterations since then have no "
                "checkpoint, and drop out of its history.",
            )
        else:
            self.post_message(self.Commanded(Run(target.path), pause_or_resume))

    def action_checkpoint(self) -> None:
        if self.target is not None:
            self._sender(self.target)(Checkpoint())

    async def action_share(self) -> None:
        if self.target is not None and self.target.groups:
            dialog = SharingDialog(self.target, self.selected_group)
            await self.app.push_screen(dialog, self._sender(self.target))

    async def action_edit(self) -> None:
        if (target := self.target) is not None and target.groups:
            with suppress(MarltuiError, OSError):  # the header says what is wrong with the run
                config = await asyncio.to_thread(Run(target.path).config)
                dialog = EditDialog(target, self.selected_group, config)
                await self.app.push_screen(dialog, self._sender(target))

    async def action_rollback(self) -> None:
        await self._choose_checkpoint(RollbackDialog)

    async def action_fork(self) -> None:
        await self._choose_checkpoint(ForkDialog)

    def action_freeze(self) -> None:
        if (target := self.target) is not None and (name := self.selected_group) in target.groups:
            self._sender(target)(Freeze(group=name, frozen=not target.groups[name].frozen))

    async def _choose_checkpoint(self, kind: type[RollbackDialog | ForkDialog]) -> None:
        if (target := self.target) is not None:
            saved = await asyncio.to_thread(Run(target.path).checkpoints.saved)
            await self.app.push_screen(kind(target, saved), self._sender(target))

    async def action_stop(self) -> None:
        await self._confirm(Stop(), "It finishes this iteration and saves a checkpoint.")

    async def action_kill(self) -> None:
        await self._confirm(Kill(), "It ends at once. Training since its last checkpoint is lost.")

    async def action_help(self) -> None:
        await self.app.push_screen(HelpDialog())

    def action_back(self) -> None:
        self.app.exit()

    async def _confirm(self, command: Command, consequence: str) -> None:
        if self.target is not None:
            dialog = ConfirmDialog(command, self.target.id, consequence)
            await self.app.push_screen(dialog, self._sender(self.target))

    def _sender(self, target: Status) -> Callable[[Plan | None], None]:
        """Bound to the run now, since the selection may have moved when a dialog closes."""

        def send(plan: Plan | None) -> None:
            if plan is not None:
                self.post_message(self.Commanded(Run(target.path), plan))

        return send

    def _show_outcome(self, outcome: Text) -> None:
        self.query_one("#outcome", Label).show(outcome)
