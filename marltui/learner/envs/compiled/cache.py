"""Machine code on disk, by the whole text that it was compiled from."""

import hashlib
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(source: str, compile_it: Callable[[], bytes]) -> bytes:
    """Of runs that start together, one compiles and the others wait for it."""
    folder = os.environ.get("MARLTUI_CACHE") or platformdirs.user_cache_path("marltui")
    key = hashlib.sha256(source.encode()).hexdigest()[:32]
    path = Path(folder).expanduser() / "kernels" / f"{key}.bin"
    with ExitStack() as stack:
        with suppress(OSError):  # without a cache, each run compiles for itself
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        with suppress(OSError):
            stored = path.read_bytes()
            if _with_checksum(code := stored[_CHECKSUM_BYTES:]) == stored:
                return code
        code = compile_it()
        with suppress(OSError):
            path.write_bytes(_with_checksum(code))
        return code


def _with_checksum(code: bytes) -> bytes:
    return hashlib.sha256(code).digest() + code
