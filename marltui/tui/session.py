"""One viewer's state: its stack of screens, its dialog, and how keys and news reach them."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from textual.app import App
from textual.worker import Worker

from marltui.runs.run import Run
from marltui.tui import keys
from marltui.tui.draw.surface import Surface
from marltui.tui.draw.theme import Theme
from marltui.tui.frame import Outcome, compose_frame
from marltui.tui.views import Modal, Screen

if TYPE_CHECKING:
    from marltui.hardware.readings import Readings

PATIENCE_SECONDS = 0.04
PROTECTED_SECONDS = 10

T = TypeVar("T")
Action = Callable[[], None]


class Session:
    def __init__(
        self, app: App[None], themes: list[Theme], read_only: bool, open_run: Callable[[Run], None]
    ) -> None:
        self._app, self.themes, self.read_only, self.open_run = app, themes, read_only, open_run
        self.surface = Surface(themes[0], self.repaint)
        self.screens: list[Screen] = []
        self.dialog: Modal | None = None
        self.outcome: Outcome | None = None
        self.presses = 0
        self.readings: Readings | None = None
        """The latest readings of this machine."""
        self.filled = asyncio.Event()
        """Set once the first screen has all that it shows."""
        self._protected: set[asyncio.Task[Any]] = set()
        self._quitting = False
        self._kept_keys: list[str] = []
        self._paint_is_due = False
        self._fallback: asyncio.TimerHandle | None = None
        self._woken = asyncio.Event()
        self._refresher: Worker[None] | None = None

    @property
    def screen(self) -> Screen:
        return self.screens[-1]

    def push(self, screen: Screen) -> None:
        self.screens.append(screen)
        self._turn_to_top()

    def pop(self) -> None:
        self.screens.pop().close()
        self._turn_to_top()

    def do_theme(self) -> None:
        self.themes.append(self.themes.pop(0))
        self.tell("theme", self.themes[0].name)

    def do_back(self) -> None:
        if self.screen.is_first:
            self.do_quit()
        else:
            self.pop()

    do_escape = do_back

    def do_quit(self) -> None:
        """`p` and then `q` at once must still pause. Quitting again doesn't wait."""
        if self._protected and not self._quitting:
            self._quitting = True
            self.start(self._quit_soon)
        else:
            self._app.exit()

    def start_protected(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start something that changes a run, which quitting lets finish."""
        self._protected.add(task := asyncio.create_task(work))
        task.add_done_callback(self._protected.discard)
        return task

    def tell(self, kind: str, message: str) -> None:
        """Put something on the line above the footer, until the next key."""
        self.outcome = Outcome(kind, message)
        self.repaint()

    def ring(self, message: str) -> None:
        self._app.bell()
        self.tell("news", message)

    def start(
        self, work: Callable[..., Coroutine[Any, Any, None]], *arguments: Any
    ) -> Worker[None]:
        return self._app.run_worker(partial(work, *arguments), name=work.__name__)

    def actions(self) -> Iterator[tuple[keys.Key, Action]]:
        """Each key that works on the screen, with its action. Any dialog is disregarded."""
        return keys.available([*self.screen.handlers, self, self._app], self.read_only)

    def press(self, name: str) -> None:
        self.presses += 1
        if self.outcome and self.outcome.kind != "pending":
            self.outcome = None
        dialog = self.dialog
        if name == "ctrl+c":
            self.do_quit()
        elif dialog is not None and not dialog.ready and name != "escape":
            self._kept_keys.append(name)
        elif dialog is None or not dialog.type(name):
            self._kept_keys.clear()
            offered = self.actions() if dialog is None else keys.available([dialog])
            if action := next((do for key, do in offered if name in key.keys.split()), None):
                action()
        self.repaint()

    def paste(self, text: str) -> None:
        """A paste goes only to a dialog, since on a screen its letters would be commands."""
        if self.dialog is not None:
            for character in " ".join(text.split()):
                self.dialog.type(character)
            self.repaint()

    def release_keys(self) -> None:
        """Hand the keys that were kept to a dialog that has become ready."""
        kept, self._kept_keys = self._kept_keys, []
        for name in kept:
            self.press(name)
        self.repaint()

    def wake(self) -> None:
        """Read now, rather than at the next poll."""
        self._woken.set()

    def repaint(self) -> None:
        """Paint after the keys that are waiting, so that a burst of them costs one frame."""
        if not self._paint_is_due:
            self._paint_is_due = self._app.call_later(self.paint)

    def paint(self, patient: bool = True) -> int:
        """Returns the bytes sent. A frame that lacks data waits a moment, rather than flicker."""
        self._paint_is_due = False
        if not self._app.is_running or not self.screens:
            return 0
        offered = [key for key, _ in self.actions()]
        resting = Outcome("", "Read-only: keys that act are off.") if self.read_only else None
        size = self.surface.size or self._app.size
        frame = compose_frame(self.screen, self.dialog, self.outcome or resting, offered, *size)
        if self.screen.lacks_data:
            self.wake()
            if patient:
                self._fallback = self._fallback or asyncio.get_running_loop().call_later(
                    PATIENCE_SECONDS, self.paint, False
                )
                return 0
        if self._fallback is not None:
            self._fallback.cancel()
            self._fallback = None
        return self.surface.show(frame, self.themes[0])

    async def _quit_soon(self) -> None:
        if self._protected:
            await asyncio.wait(self._protected, timeout=PROTECTED_SECONDS)
        self._app.exit()

    def _turn_to_top(self) -> None:
        if self._refresher is not None:
            self._refresher.cancel()
        self._refresher = self.start(self._keep_fresh, self.screen)
        self.repaint()

    async def _keep_fresh(self, screen: Screen) -> None:
        """The more a frame has cost, in bytes or in time, the longer the wait for the next."""
        asked = True
        while True:
            self._woken.clear()
            began = time.process_time()
            sent = self.paint() if await screen.refresh() else 0
            if not screen.lacks_data:
                self.filled.set()
            spent = time.process_time() - began
            rest = screen.poll_seconds
            if not asked:  # what the user asked for isn't held against the news
                rest = max(rest, sent / screen.bytes_a_second, min(spent / screen.core_share, 5))
            with suppress(TimeoutError):
                async with asyncio.timeout(rest):
                    await self._woken.wait()
            asked = self._woken.is_set()
