"""Reading and writing files that other processes, maybe on other hosts, use at the same time."""

import errno
import json
import os
import secrets
import shutil
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict

from marltui.errors import MarltuiError

# One for the process, with the thread added: pathlib interns names, so fresh ones would pile up.
_WRITER = secrets.token_hex(4)


class DamagedFileError(MarltuiError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged.")
        self.path = path


class Record(BaseModel):
    """A JSON file's content. Readers pass over fields that they don't know."""

    model_config = ConfigDict(ser_json_inf_nan="strings", defer_build=True)


RecordT = TypeVar("RecordT", bound=Record)


def read_record(
    path: Path, kind: type[RecordT], upgrade: Callable[[Any], Any] | None = None
) -> RecordT | None:
    """`upgrade` is the file's migration, which takes its JSON in any format."""
    try:
        text = _read_replaceable(path)
        if upgrade is None:
            return kind.model_validate_json(text)
        return kind.model_validate(upgrade(json.loads(text)))
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise DamagedFileError(path) from None


def _read_replaceable(path: Path) -> bytes:
    """On NFS, a file that another host replaces in the middle of a read goes stale."""
    for _ in range(5):
        try:
            return path.read_bytes()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
    return path.read_bytes()


def write_record(path: Path, record: Record) -> None:
    write_whole(path, record.model_dump_json(indent=1))


def write_whole(path: Path, text: str) -> None:
    """Readers see the old content or the new, never a part."""
    draft = path.with_name(f".{path.name}.{_WRITER}.{threading.get_ident():x}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.chmod(mode_in(path.parent))
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def mode_in(folder: Path) -> int:
    """A file is as open as its folder, whatever the writer's umask."""
    return folder.stat().st_mode & 0o666


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """For a file that never changes, which two folders can therefore share."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)
        sync(Path(target))


def sync(path: Path) -> None:
    """Get a file, or a folder's list of names, onto the disk. A full disk may show only here."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_from(path: Path, offset: int, most_bytes: int = -1) -> bytes:
    """Opened anew each time, since NFS shows another host's writes only on open."""
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(most_bytes)
    except FileNotFoundError:
        return b""


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def bytes_in(folders: Iterable[Path], *, unshared: bool = False) -> int:
    """A file counts once. With `unshared`, only if deleting these would free it."""
    files: dict[int, os.stat_result] = {}
    links = Counter[int]()
    for folder in folders:
        for root, _, names in os.walk(folder):
            for name in names:
                with suppress(OSError):
                    stat = os.lstat(f"{root}/{name}")
                    files[stat.st_ino] = stat
                    links[stat.st_ino] += 1
    return sum(x.st_size for n, x in files.items() if not unshared or links[n] == x.st_nlink)


def stamp_of(path: str | Path) -> tuple[int, int] | None:
    """Differs once the file has been replaced. None if there is none."""
    try:
        stat = os.stat(path)  # noqa: PTH116 (making a Path would take longer than the call)
    except OSError:
        return None
    return stat.st_ino, stat.st_mtime_ns


class LineTail:
    """The lines that a file has gained since the last read."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self._path = path
        self._offset = offset

    def skip_to(self, offset: int) -> None:
        self._offset = max(self._offset, offset)

    def read(self, *, finished: bool = False, most_bytes: int = -1) -> list[str]:
        """An unfinished last line waits for its end, unless the writer is `finished`.

        A line that is longer than `most_bytes` comes in pieces.
        """
        data = read_from(self._path, self._offset, most_bytes)
        if not data:
            self._offset = min(self._offset, size_of(self._path) or self._offset)  # it was trimmed
        if len(data) == most_bytes:
            data = data[: data.rfind(b"\n") + 1] or data
        elif not finished:
            data = data[: data.rfind(b"\n") + 1]
        self._offset += len(data)
        return [line.decode(errors="replace") for line in data.splitlines()]
