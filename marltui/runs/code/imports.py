"""Finding the user's own source files by their import statements, without running any.

The data that they open, and modules that they import by name, are seen by `learner/code/`.
"""

import ast
import importlib.util
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder, all_suffixes
from pathlib import Path

from marltui import formatting
from marltui.config.code import LIBRARIES, file_of, import_root
from marltui.errors import UsageError
from marltui.runs.code.store import MOST_BYTES, MOST_FILES, short_name

_PARSING = threading.Lock()  # Python 3.11.7's parser fails when two threads are in it

INSTALLED = re.compile(r"/(site|dist)-packages(/|$)")
_INPUTS = (".sh", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin")


class Sources:
    def __init__(self, working_directory: Path) -> None:
        own = (Path(entry).absolute() for entry in sys.path if entry and not _is_installed(entry))
        self._roots = [*own, working_directory]
        self.import_paths: list[Path] = []
        self.files: dict[Path, None] = {}
        self.shadowed: dict[str, Path] = {}
        """The project's modules that are imported, but hidden by an installed one of that name."""
        self._bytes = 0

    def add(self, reference: str) -> bool:
        """Add a file and all that it imports. Returns False if it is installed, or isn't there."""
        if (file := file_of(reference)) is None:
            return self._add_module(reference.partition(":")[0])
        if not file.is_file() or _is_installed(str(root := import_root(file))):
            return False
        self._roots += [root, file.parent]
        self._note_import_path(root)
        self._add_parts(root, file.relative_to(root).with_suffix("").parts[:-1])
        self._add_file(file)
        return True

    def _add_module(self, name: str) -> bool:
        """Add as many parts of a dotted name as are modules."""
        top = (parts := name.split("."))[0]
        is_installed = top in sys.stdlib_module_names or _is_library(top)
        if is_installed or top in LIBRARIES:
            own = (_module_at(x / top) for x in self._roots if str(x) not in sys.path)
            found = next((file for file in own if file and file.is_file()), None)
            if found and is_installed and not top.startswith("marltui"):
                self.shadowed[top] = found
            return False
        candidates = [x for x in (*self._roots, *_editable_root(top)) if _module_at(x / top)]
        # A folder without `__init__.py` counts only if nothing better is found, as in Python.
        root = min(candidates, key=lambda x: _module_at(x / top) == x / top, default=None)
        if root is None or not self._add_parts(root, parts):
            return False
        self._note_import_path(root)
        return True

    def _add_parts(self, folder: Path, parts: Sequence[str]) -> bool:
        added = False
        for part in parts:
            if (found := _module_at(folder := folder / part)) is None:
                break
            if found.is_file():
                self._add_file(found)
                added = True
        return added

    def _add_file(self, file: Path) -> None:
        if file in self.files:
            return
        self.files[file], self._bytes = None, self._bytes + file.stat().st_size
        if len(self.files) > MOST_FILES or self._bytes > MOST_BYTES:
            raise UsageError(
                f"With {file}, your code is past the {MOST_FILES} files and "
                f"{formatting.memory(MOST_BYTES)} that a run copies. Install its large "
                "parts with pip."
            )
        if file.suffix == ".py":
            with suppress(SyntaxError, ValueError):  # the learner names the line
                with _PARSING:
                    tree = ast.parse(file.read_bytes())
                self._follow(file, tree)

    def _follow(self, file: Path, tree: ast.AST) -> None:
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._add_module(alias.name)
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    parts = [*(node.module or "").split("."), alias.name]
                    if 0 < node.level <= len(file.parents):
                        self._add_parts(file.parents[node.level - 1], [x for x in parts if x])
                    else:
                        self._add_module(".".join(parts))

    def _note_import_path(self, root: Path) -> None:
        if root not in self.import_paths:
            self.import_paths.append(root)


def files_of_command(command: Sequence[str], folder: Path) -> dict[str, Path]:
    """Returns a command's scripts, their imports and its configs. Other files may be its output."""
    sources, files = Sources(folder), []
    for before, word in zip(["", *command], command, strict=False):
        option, _, value = word.rpartition("=")
        path, is_config = folder / value, "conf" in (option or before) and value.endswith(".json")
        with suppress(OSError, UsageError):
            if before == "-m" or path.suffix == ".py":
                sources.add(f"{word}.__main__" if before == "-m" else os.path.normpath(path))
            elif (path.suffix in _INPUTS or is_config) and path.is_file():
                files.append(path)
    return {short_name(x, [*sources.import_paths, folder]): x for x in (*sources.files, *files)}


def _module_at(stem: Path) -> Path | None:
    files = (stem / "__init__.py", *(Path(f"{stem}{suffix}") for suffix in all_suffixes()))
    return next((file for file in files if file.is_file()), stem if stem.is_dir() else None)


@cache
def _is_installed(folder: str) -> bool:
    in_python = folder.startswith(tuple(sysconfig.get_path(x) for x in ("stdlib", "purelib")))
    return in_python or bool(INSTALLED.search(folder)) or any(Path(folder).glob("*.dist-info"))


def _is_library(name: str) -> bool:
    spec = PathFinder.find_spec(name, [entry for entry in sys.path if _is_installed(entry)])
    return spec is not None


def _editable_root(name: str) -> list[Path]:
    """`pip install -e` may put a project on no path."""
    with suppress(ImportError, ValueError):
        if (spec := importlib.util.find_spec(name)) and spec.has_location and spec.origin:
            root = import_root(Path(spec.origin))
            return [] if _is_installed(str(root)) else [root]
    return []
