"""The Textual app, which starts the session and passes it the terminal's keys and sizes."""

import asyncio
import importlib
import sys

from textual import events
from textual.app import App, ComposeResult

from marltui.runs.home import home
from marltui.runs.run import Run
from marltui.startup import without_collections
from marltui.tui.alerts import keep_watch
from marltui.tui.dialogs.help import HelpDialog, Palette
from marltui.tui.dialogs.new_run import NewRunDialog
from marltui.tui.draw.theme import themes_for
from marltui.tui.feeds.runs import RunsFeed
from marltui.tui.screens.runs import RunsScreen
from marltui.tui.session import Session
from marltui.tui.threads import in_thread

READING_SECONDS = 3.0
_LOADED_AHEAD = ("screens.run", "screens.overlay", "dialogs.edit")


class Dashboard(App[None], inherit_bindings=False):
    TITLE = "marltui"
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, opening: Run | str | None = None, *, read_only: bool = False) -> None:
        """`opening` is a run, a sweep's name, or None for the list of all runs."""
        super().__init__(ansi_color=True)
        themes = themes_for(self.console.color_system, self.no_color)
        self.session = Session(self, themes, read_only, self._open_run)
        self._opening, self._feed = opening, RunsFeed()

    def compose(self) -> ComposeResult:
        yield self.session.surface

    def on_mount(self) -> None:
        self.session.push(RunsScreen(self.session, feed=self._feed))
        if isinstance(self._opening, Run):
            self._open_run(self._opening)
        elif self._opening is not None:
            self.session.push(RunsScreen(self.session, self._opening, self._feed))
        self.session.screens[0].is_first = self.session.screen.is_first = True
        self.session.start(self._after_first_screen)

    def on_unmount(self) -> None:
        for screen in self.session.screens:
            screen.close()

    async def on_event(self, event: events.Event) -> None:
        """Keys skip Textual's focus and its queues, which can reorder a burst of them."""
        if isinstance(event, events.Key):
            for name in _names_of(event):
                self.session.press(name)
        elif isinstance(event, events.Paste):
            self.session.paste(event.text)
        else:
            await super().on_event(event)

    def do_help(self) -> None:
        self.session.dialog = HelpDialog(self.session)

    def do_palette(self) -> None:
        self.session.dialog = Palette(self.session)

    def do_new(self) -> None:
        self.session.dialog = NewRunDialog(self.session)

    @property
    def fault(self) -> BaseException | None:
        """The exception that crashed the dashboard, if one did."""
        return getattr(self._exception, "error", self._exception)  # a worker's comes wrapped

    def _print_error_renderables(self) -> None:
        """Textual would print pages of traceback. The caller reports the `fault` instead."""

    def _open_run(self, run: Run) -> None:
        from marltui.tui.screens.run import RunScreen

        self.session.push(RunScreen(self.session, run))

    async def _after_first_screen(self) -> None:
        """Import the slow modules in the background, so that the first key needn't wait."""
        await self.session.filled.wait()
        await in_thread(_load, "marltui.hardware.readings")
        self.session.start(self._read_machine)
        for module in _LOADED_AHEAD:
            await in_thread(_load, f"marltui.tui.{module}")
        self.session.start(keep_watch, self.session, self._feed)

    async def _read_machine(self) -> None:
        """The machine has a loop of its own, so that a driver that hangs holds up no run."""
        from marltui.hardware.readings import Sensor

        sensor = Sensor(home())
        while True:
            self.session.readings = await in_thread(sensor.read)
            self.session.repaint()
            await asyncio.sleep(READING_SECONDS)


def _load(module: str) -> None:
    if module not in sys.modules:
        with without_collections():
            importlib.import_module(module)


def _names_of(event: events.Key) -> list[str]:
    """Esc and a letter in one burst arrive as Alt and that letter."""
    escaped = ["escape"] if event.key.startswith("alt+") else []
    key = event.key.removeprefix("alt+")
    printable = event.character and event.character.isprintable() and key != "space"
    return [*escaped, event.character if printable and event.character else key]
