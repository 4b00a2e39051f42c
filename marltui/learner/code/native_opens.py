"""Seeing the files that native code or a subprocess opens, such as MuJoCo's XML. Linux only."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from marltui.runs.home import home

MOST_FOLDERS = 500
_IN_CLOSE_NOWRITE = 0x10
_EVENT = struct.Struct("iIII")


class NativeOpens:
    """Hears of every program's reads in some folders and below them, through inotify."""

    def __init__(self, tops: Iterable[Path]) -> None:
        self._folders: dict[int, Path] = {}
        libc = ctypes.CDLL(None)
        flags = os.O_NONBLOCK | os.O_CLOEXEC
        self._descriptor = libc.inotify_init1(flags) if sys.platform == "linux" else -1
        for folder in _nearest_folders(tops) if self._descriptor >= 0 else ():
            watch = libc.inotify_add_watch(self._descriptor, bytes(folder), _IN_CLOSE_NOWRITE)
            self._folders[watch] = folder

    def files(self) -> list[Path]:
        """Returns the files that have been read since the last call."""
        found = dict[Path, None]()
        with suppress(OSError):  # once there are no more
            while data := os.read(self._descriptor, 2**16):
                found |= dict.fromkeys(self._paths_in(data))
        return [path for path in found if path.is_file()]

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1

    def _paths_in(self, data: bytes) -> Iterator[Path]:
        start = 0
        while start < len(data):
            watch, _, _, length = _EVENT.unpack_from(data, start)
            start += _EVENT.size + length
            if length and watch in self._folders:
                yield self._folders[watch] / os.fsdecode(data[start - length : start].rstrip(b"\0"))


def _nearest_folders(tops: Iterable[Path]) -> list[Path]:
    """Lists folders breadth first, without hidden ones, virtual environments and the run home."""
    folders = list(dict.fromkeys(tops))
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            inner = [
                Path(x.path) for x in entries if x.is_dir() and not x.name.startswith((".", "__"))
            ]
            folders += [x for x in sorted(inner) if x != home() and not (x / "pyvenv.cfg").exists()]
        if len(folders) >= MOST_FOLDERS:
            break
    return folders[:MOST_FOLDERS]
