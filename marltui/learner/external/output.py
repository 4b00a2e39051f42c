"""The command's output, on its way into the run's log without its secrets."""

import os
import select
import sys
import threading
import time
from typing import IO

from marltui.vault import masked

# A line waits so long for its end, since a secret may come in two writes.
LINE_SECONDS = 0.5
MOST_BYTES = 2**16
# Writes that are closer together than this count as one.
BURST_SECONDS = 0.05


class Output:
    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self.bursts: list[float] = []
        """The times at which the command has printed. The reader empties the list."""
        self._thread = threading.Thread(target=self._pass_on, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Wait for the last output. A process that was left behind may keep the pipe open."""
        self._thread.join(4 * LINE_SECONDS)

    def _pass_on(self) -> None:
        waiting, latest = b"", 0.0
        while True:
            is_ready = select.select([self._pipe], [], [], LINE_SECONDS)[0]
            data = os.read(self._pipe.fileno(), MOST_BYTES) if is_ready else b""
            if data and time.monotonic() - latest > BURST_SECONDS:
                self.bursts.append(latest := time.monotonic())
            waiting += data
            whole = max(waiting.rfind(b"\n"), waiting.rfind(b"\r")) + 1
            end = whole if data and len(waiting) - whole < MOST_BYTES else len(waiting)
            sys.stdout.buffer.write(os.fsencode(masked(os.fsdecode(waiting[:end]))))
            waiting = waiting[end:]
            if is_ready and not data:
                return
