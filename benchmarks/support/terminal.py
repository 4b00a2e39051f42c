"""A program in a pseudo-terminal, and the time at which each byte of its output arrived."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time
from pathlib import Path

import psutil
import pyte

PATIENCE_SECONDS = 300
# A terminal answers these, and a program may wait until it does.
_ANSWERS = {
    b"\x1b]11;?": b"\x1b]11;rgb:0000/0000/0000\x1b\\",
    b"\x1b[6n": b"\x1b[1;1R",
    b"\x1b[c": b"\x1b[?62c",
}
_UNKNOWN_TO_PYTE = re.compile(rb"\x1b\[[<=>?][0-9;]*[mu]|\x1b\[\?[0-9;]*\$p")


class Terminal:
    def __init__(self, command, size):
        self._end, far_end = pty.openpty()
        fcntl.ioctl(far_end, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))
        self._screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self._screen)
        self._chunks, self._shown_at = [], 0.0
        self.began = time.perf_counter()
        self._process = subprocess.Popen(
            command,
            stdin=far_end,
            stdout=far_end,
            stderr=far_end,
            env=os.environ | {"TERM": "xterm-256color", "LANG": "C.UTF-8"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(far_end)
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._family():
            process.kill()
        self._process.wait()
        os.close(self._end)

    @property
    def text(self):
        return "\n".join(self._screen.display)

    def listen(self, seconds, until_quiet=None):
        """Records and counts the bytes. Emulating the terminal here would delay timestamps."""
        deadline, received = time.perf_counter() + seconds, 0
        while (left := deadline - time.perf_counter()) > 0:
            patience = min(left, until_quiet) if until_quiet and received else left
            if not select.select([self._end], [], [], patience)[0]:
                break
            data = os.read(self._end, 1 << 16)
            self._chunks.append((time.perf_counter(), data))
            received += len(data)
            for question, answer in _ANSWERS.items():
                if question in data:
                    os.write(self._end, answer)
        return received

    def wait_for(self, holds):
        """Returns when the bytes arrived that made `holds` true of the screen's text."""
        deadline = time.perf_counter() + PATIENCE_SECONDS
        while not holds(self.text):
            while not self._chunks:
                assert time.perf_counter() < deadline, f"It never showed:\n{self.text}"
                self.listen(2, until_quiet=0.3)
            self._emulate()
        return self._shown_at

    def press(self, key):
        """Seconds until the screen's last change in answer, or None if there was none."""
        while self._chunks:
            self._emulate()
        pressed = time.perf_counter()
        os.write(self._end, key.encode())
        self.listen(1, until_quiet=0.15)
        return self._chunks[-1][0] - pressed if self._chunks else None

    def cost(self, seconds):
        """The share of a core, and the bytes a second, over a stretch without keys."""
        before = self.cpu_seconds()
        received = self.listen(seconds)
        return (self.cpu_seconds() - before) / seconds, received / seconds

    def cpu_seconds(self):
        return sum(sum(process.cpu_times()[:2]) for process in self._family())

    def peak_memory(self):
        """The peak of the program and its children, in bytes."""
        statuses = (Path(f"/proc/{each.pid}/status").read_text() for each in self._family())
        return sum(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses) * 1024

    def _emulate(self):
        self._shown_at, data = self._chunks.pop(0)
        self._stream.feed(_UNKNOWN_TO_PYTE.sub(b"", data))

    def _family(self):
        process = psutil.Process(self.pid)
        return [*process.children(recursive=True), process]
