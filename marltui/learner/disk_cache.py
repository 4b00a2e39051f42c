"""Results that take long to work out, kept in the user's cache folder."""

import hashlib
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(kind: str, key: str, work_out: Callable[[], bytes]) -> bytes:
    """If several runs start together, one works it out and the others wait for it."""
    path = _place(kind, key).with_suffix(".bin")
    with ExitStack() as stack:
        with suppress(OSError):  # without a cache, each run works it out for itself
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        with suppress(OSError):
            stored = path.read_bytes()
            if _with_checksum(result := stored[_CHECKSUM_BYTES:]) == stored:
                return result
        result = work_out()
        with suppress(OSError):
            path.write_bytes(_with_checksum(result))
        return result


def folder_for(kind: str, key: str) -> Path | None:
    """For a library that keeps a cache of its own. None if the folder can't be made."""
    with suppress(OSError):
        (folder := _place(kind, key)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
        return folder
    return None


def _place(kind: str, key: str) -> Path:
    folder = os.environ.get("MARLTUI_CACHE") or platformdirs.user_cache_path("marltui")
    return Path(folder).expanduser() / kind / hashlib.sha256(key.encode()).hexdigest()[:32]


def _with_checksum(result: bytes) -> bytes:
    return hashlib.sha256(result).digest() + result
