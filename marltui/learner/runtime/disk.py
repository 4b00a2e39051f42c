"""A full disk holds the learner until there is room. It ends nothing."""

import shutil
import time
from collections.abc import Callable
from typing import TypeVar

from marltui.errors import MarltuiError
from marltui.runs.control.disk_full import is_disk_full
from marltui.runs.run import Run

ResultT = TypeVar("ResultT")

POLL_SECONDS = 0.5
# A quota doesn't show in the free space, so writing is also tried now and then.
RETRY_SECONDS = 30
NOTICEABLE_BYTES = 64 * 1024


class DiskGuard:
    def __init__(self, run: Run, while_held: Callable[[], str | None] = lambda: None) -> None:
        """`while_held` is called again and again, and gives a reason to stop waiting."""
        self._run, self._while_held = run, while_held
        self.on_release: Callable[[str], None] = lambda message: None

    def retry_on_disk_full(
        self, write: Callable[[], ResultT], again: Callable[[], ResultT] | None = None
    ) -> ResultT:
        """`again` is for a write that can't just be repeated after it broke off."""
        began = time.monotonic()
        try:
            return write()
        except OSError as error:
            if not is_disk_full(error):
                raise
        reason = f"The disk of {self._run.location} is full. The run goes on once there is room."
        while True:
            self._wait_for_room(reason)
            try:
                result = (again or write)()
                break
            except OSError as error:
                if not is_disk_full(error):
                    raise
        self._run.disk_full.end()
        held = time.monotonic() - began
        self.on_release(f"The disk was full, and held the run for {held:.0f} s.")
        return result

    def _wait_for_room(self, reason: str) -> None:
        self._run.disk_full.begin(reason)
        least, deadline = self._free(), time.monotonic() + RETRY_SECONDS
        while (free := self._free()) < least + NOTICEABLE_BYTES and time.monotonic() < deadline:
            if cause := self._while_held():
                raise MarltuiError(f"{cause} while the disk was full, so nothing more was saved.")
            least = min(least, free)
            time.sleep(POLL_SECONDS)

    def _free(self) -> int:
        return shutil.disk_usage(self._run.path).free
