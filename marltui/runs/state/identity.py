"""Finding a run by its identity, which renaming and copying leave as it is."""

import os
import secrets
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from marltui.errors import MarltuiError
from marltui.runs.migrations import folder as migrations
from marltui.runs.state.records import IDENTITY_DIGITS, MANIFEST, Manifest
from marltui.runs.storage.files import read_record, stamp_of


def new_identity() -> str:
    return secrets.token_hex(IDENTITY_DIGITS // 2)


def read_manifest(folder: Path) -> Manifest | None:
    return read_record(folder / MANIFEST, Manifest, partial(migrations.manifest, folder=folder))


def manifest_in(folder: Path) -> Manifest | None:
    with suppress(MarltuiError, OSError):
        return read_manifest(folder)
    return None


def identity_in(folder: Path) -> str | None:
    return manifest.identity if (manifest := manifest_in(folder)) else None


def folders_of(identity: str, hint: Path, home: Path) -> list[Path]:
    """The `hint` first, which is where the run was last seen; then any in the home."""
    if identity_in(hint) == identity:
        return [hint]
    return _index(home).get(identity, [])


def present_name(identity: str, name: str, home: Path) -> str:
    """For showing. A run that is gone keeps its name, with its identity if another has that now."""
    if (holder := identity_in(home / name)) == identity:
        return name
    # A list of runs asks for each fork, and shouldn't read the whole home each time.
    found = _index_at(home, stamp_of(home)).get(identity)
    return found[0].name if found else f"{name}+{identity}" if holder else name


@lru_cache(maxsize=1)
def _index_at(home: Path, _stamp: object) -> dict[str, list[Path]]:
    return _index(home)


def _index(home: Path) -> dict[str, list[Path]]:
    index: dict[str, list[Path]] = {}
    with suppress(OSError):
        for name in sorted(x for x in os.listdir(home) if x[0] != "."):  # noqa: PTH208 (speed)
            index.setdefault(identity_in(home / name) or "", []).append(home / name)
    return index
