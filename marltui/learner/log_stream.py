"""The standard streams of the processes that run the user's code, which go to the run's log."""

import io
from typing import Any

from marltui.runs.control.disk_full import is_disk_full
from marltui.vault import masked


class _Lossy(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if not is_disk_full(error):
                raise
            return len(data)


class LogStream(io.TextIOWrapper):
    """A `print` in the user's env must neither give a secret away nor fail on a full disk."""

    def __init__(self, descriptor: int) -> None:
        raw = _Lossy(descriptor, "w", closefd=False)
        super().__init__(raw, "utf-8", "backslashreplace", write_through=True)

    def write(self, text: str) -> int:
        super().write(masked(text))
        return len(text)
