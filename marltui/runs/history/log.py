"""A cap on a run's log, which keeps its start and its end. The middle goes beside it."""

import gzip
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from marltui import formatting
from marltui.runs.storage.files import LineTail, size_of, sync

MOST_BYTES = 64 * 2**20
# Well under the cap, so that trimming is rare.
KEPT_START, KEPT_END = 4 * 2**20, 12 * 2**20
_PIECE = 2**20


def trim_log(path: Path) -> None:
    """In place, since its writers hold it open. They append, so they go on at the new end.

    If the middle can't be stored, as on a full disk, it raises and leaves the log whole.
    """
    if (size := size_of(path)) <= MOST_BYTES:
        return
    with path.open("r+b") as log:
        start = log.read(KEPT_START).rfind(b"\n") + 1 or KEPT_START
        log.seek(size - KEPT_END)
        end = size - KEPT_END + log.read(_PIECE).find(b"\n") + 1
        number = _store(path, log, start, end)
        names = " to ".join(dict.fromkeys(_part(path, n).name for n in (1, number)))
        cap = formatting.memory(MOST_BYTES)
        log.seek(start)
        log.write(f"[The log passed {cap}, so its middle is in {names}, beside it.]\n".encode())
        # Up to the very end, with all that was written while the middle was compressed.
        while piece := os.pread(log.fileno(), _PIECE, end):
            end += log.write(piece)
            if len(piece) < _PIECE:
                break
        log.truncate()


def _store(path: Path, log: BinaryIO, start: int, end: int) -> int:
    """Returns the number of the new part, which appears whole or not at all."""
    parts = (re.fullmatch(r".*\.(\d+)\.\w+\.gz", each.name) for each in path.parent.iterdir())
    number = max((int(match[1]) for match in parts if match), default=0) + 1
    draft = path.with_name(f".{path.name}.gz")
    try:
        draft.unlink(missing_ok=True)
        draft.touch(0o600, exist_ok=False)  # closed until it is as open as the log
        with gzip.open(draft, "wb", compresslevel=1) as part:  # the supervisor waits for it
            for at in range(start, end, _PIECE):
                part.write(os.pread(log.fileno(), min(_PIECE, end - at), at))
        with suppress(PermissionError):  # in another group, its mode would let others in
            os.chown(draft, -1, path.stat().st_gid)
            shutil.copymode(path, draft)
        sync(draft)
        draft.rename(_part(path, number))
        sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)
    return number


def _part(path: Path, number: int) -> Path:
    return path.with_name(f"{path.stem}.{number:04d}{path.suffix}.gz")


def last_words(log: Path, start: int) -> str:
    """A sentence with its last line past the byte `start`, or the exception just before that."""
    tail = LineTail(log, max(start, size_of(log) - 4096))
    lines = [line.strip() for line in tail.read(finished=True) if line.strip()]
    causes = [line for line in lines[-5:] if re.match(r"[\w.]*(Error|Exception)\b", line)] or lines
    return f" Its last line: {formatting.printable(causes[-1])[:300]}" if lines else ""
