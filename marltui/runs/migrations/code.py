"""Copies of the user's code from 0.2.0 or before, which list no `opened` files.

They took whole folders, credentials included, and were as readable as their run.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from marltui.credentials import holds_credentials
from marltui.runs.storage.access import restrict


class Copy(Protocol):
    files: dict[str, str]
    env_files: list[str]
    opened: list[str] | None

    def original(self, name: str) -> Path: ...


class Store(Protocol):
    def copies(self) -> Iterable[Copy]: ...
    def contents(self, copy: Any) -> Iterable[tuple[str, Path]]: ...


def close_old_copies(store: Store) -> None:
    for copy in filter(may_be_too_open, store.copies()):
        for name, path in store.contents(copy):
            with suppress(OSError):  # the original may be gone, or the run another user's
                if holds_credentials(path):
                    path.chmod(0o600)
                restrict(path, copy.original(name))


def may_be_too_open(copy: Copy) -> bool:
    return copy.opened is None


def files_to_carry(copy: Copy) -> list[str]:
    """Those that the next copy needs besides its sources. Any of an old one's may be opened."""
    return [*copy.files] if copy.opened is None else [*copy.env_files, *copy.opened]


def edited_before_copies(earlier: Iterable[Mapping[str, str]], copy: Copy) -> list[str]:
    """Notices for a run of 0.1.0, which has only checksums of the files that its config names."""
    now = {str(copy.original(name)): digest for name, digest in copy.files.items()}
    edited = [x for code in earlier for x in code if not now.get(x, code[x]).startswith(code[x])]
    return [f"Edited since the run last trained: {', '.join(edited)}."] if edited else []
