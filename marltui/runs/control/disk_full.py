"""How a run says that its disk is full, when no new file can be written."""

import errno
import os
import time
from contextlib import suppress
from pathlib import Path

from marltui.runs.storage.files import DamagedFileError, Record, read_record

_SIZE = 1024
_RESERVE_BYTES = 128 * 1024


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


class DiskFull(Record):
    reason: str | None = None
    time: float = 0.0
    """This time stands in for the heartbeat, which can't be written either."""


class DiskFullNotice:
    def __init__(self, folder: Path) -> None:
        self._path, self._reserve = folder / "hold.json", folder / ".reserve"

    def read(self) -> DiskFull:
        with suppress(DamagedFileError):
            return read_record(self._path, DiskFull) or DiskFull()
        return DiskFull()

    def begin(self, reason: str) -> None:
        """Also gives up the reserve, so that commands and their answers still get through."""
        with suppress(OSError):
            self._reserve.unlink(missing_ok=True)
            self._overwrite(DiskFull(reason=reason[: _SIZE // 2], time=time.time()))

    def end(self) -> None:
        with suppress(OSError):
            self._overwrite(DiskFull())
            self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))  # zeros may be compressed away

    def give_up_reserve(self) -> None:
        self._reserve.unlink(missing_ok=True)

    def _overwrite(self, disk_full: DiskFull) -> None:
        """In place and always at one size, so that it needs no new block."""
        with os.fdopen(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(disk_full.model_dump_json().encode().ljust(_SIZE))
