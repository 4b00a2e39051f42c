"""A cap on a run's log, which keeps its start and its end."""

import re
from pathlib import Path

from marltui import formatting
from marltui.runs.files import LineTail, size_of

MOST_BYTES = 64 * 2**20
# Well under the cap, so that trimming is rare.
KEPT_START, KEPT_END = 4 * 2**20, 12 * 2**20


def trim_log(path: Path) -> None:
    """In place, since its writers hold it open. They append, so they go on at the new end."""
    if (size := size_of(path)) <= MOST_BYTES:
        return
    with path.open("r+b") as log:
        start = log.read(KEPT_START).rfind(b"\n") + 1 or KEPT_START
        log.seek(size - KEPT_END)
        end = log.read(KEPT_END)
        log.seek(start)
        cap = formatting.memory(MOST_BYTES)
        log.write(f"[The log passed {cap}, so its middle was cut out here.]\n".encode())
        log.write(end[end.find(b"\n") + 1 :])
        written = log.tell()
        log.seek(size)
        since = log.read(KEPT_END)
        log.seek(written)
        log.write(since)
        log.truncate()


def last_words(log: Path, start: int) -> str:
    """A sentence with its last line past the byte `start`, or the exception just before that."""
    tail = LineTail(log, max(start, size_of(log) - 4096))
    lines = [line.strip() for line in tail.read(finished=True) if line.strip()]
    causes = [line for line in lines[-5:] if re.match(r"[\w.]*(Error|Exception)\b", line)] or lines
    return f" Its last line: {formatting.printable(causes[-1])[:300]}" if lines else ""
