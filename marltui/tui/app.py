"""The Textual app: its screens, and the commands that it has sent."""

import asyncio

from rich.text import Text
from textual import work
from textual.app import App
from textual.reactive import var

from marltui.errors import MarltuiError, one_line
from marltui.runs.run import POLL_SECONDS, Run
from marltui.supervisor.steering import submit
from marltui.tui import keys
from marltui.tui.screens.base import SteeringScreen
from marltui.tui.screens.dialogs import Plan
from marltui.tui.screens.run import RunScreen
from marltui.tui.screens.runs import RunsScreen
from marltui.tui.widgets.events import outcome_line


class Dashboard(App[None], inherit_bindings=False):
    TITLE = "marltui"
    CSS_PATH = "styles.tcss"
    BINDINGS = keys.bindings("app")
    ENABLE_COMMAND_PALETTE = False

    outcome = var(Text())
    """Where this viewer's latest command stands: pending, applied or refused."""

    def __init__(self, run: Run | None = None, *, read_only: bool = False) -> None:
        super().__init__()
        self.animation_level = "none"  # each frame would cross the SSH link
        self._first_run = run
        self._read_only = read_only
        self._at_rest = Text("Read-only: keys that act are off." if read_only else "")
        self._sending = asyncio.Lock()

    def on_mount(self) -> None:
        self.outcome = self._at_rest
        self.push_screen(
            RunScreen(self._first_run, self._read_only)
            if self._first_run
            else RunsScreen(self._read_only)
        )

    def on_runs_screen_opened(self, message: RunsScreen.Opened) -> None:
        self.outcome = self._at_rest
        self.push_screen(RunScreen(message.run, self._read_only))

    def on_run_screen_left(self) -> None:
        self.outcome = self._at_rest
        if any(isinstance(screen, RunsScreen) for screen in self.screen_stack):
            self.pop_screen()
        else:
            self.switch_screen(RunsScreen(self._read_only))

    def on_steering_screen_commanded(self, message: SteeringScreen.Commanded) -> None:
        self._send(message.run, message.plan)

    def _open_fork(self, run: Run) -> None:
        self.outcome = outcome_line("applied", f"fork: this is {run.id}")
        if isinstance(self.screen, RunScreen):
            self.switch_screen(RunScreen(run, self._read_only))

    @work
    async def _send(self, run: Run, plan: Plan) -> None:
        try:
            async with self._sending:  # keeps commands in the order of their keys
                command = await asyncio.to_thread(plan, run) if callable(plan) else plan
                if isinstance(command, Run):
                    self._open_fork(command)
                    return
                self.outcome = outcome_line("pending", f"{command}, on {run.id}")
                ticket = await asyncio.to_thread(submit, run, command)
            while (answer := await asyncio.to_thread(ticket.answer)) is None:
                await asyncio.sleep(POLL_SECONDS)
        except (MarltuiError, OSError) as error:
            self.outcome = outcome_line("refused", one_line(error))
        else:
            self.outcome = outcome_line(answer.kind, answer.message)
