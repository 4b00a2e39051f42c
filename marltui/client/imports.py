"""Finding the user's own source files, and the data beside them, without running any."""

import ast
import importlib.util
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder, all_suffixes
from pathlib import Path

from marltui import formatting
from marltui.config.code import file_of, import_root
from marltui.errors import UsageError
from marltui.runs.home import home

MOST_FILES, MOST_BYTES = 2000, 32 * 2**20

# Libraries even where they run from a checkout.
_LIBRARIES = {"marltui", "torch", "torchrl", "tensordict", "vmas", "pettingzoo", "gymnasium", "ray"}
_IMPORTS_BY_NAME = re.compile(rb"import_module|__import__|iter_modules|walk_packages|sys\.path")
_FINDS_ITS_FOLDER = re.compile(rb"__file__|__path__|importlib.resources|import resources|get_data")
_CLIMBS = re.compile(rb"""(?s)parent\b.*\.parent|parents\[|dirname.*dirname|pardir|["']\.\.[/"']""")


class Sources:
    def __init__(self, working_directory: Path, settings: Iterable[str]) -> None:
        """`settings` are the config's strings, any of which may name a data file."""
        own = (Path(entry).absolute() for entry in sys.path if entry and not _is_installed(entry))
        self._roots = [*own, working_directory]
        self._settings = set(settings)
        self.import_paths: list[Path] = []
        self.files: dict[Path, None] = {}
        self.links: list[Path] = []
        """Data that would take the copy past its limits."""
        self._bytes = 0
        self._seeking: dict[Path, tuple[list[Path], set[str]]] = {}
        self._file_names: set[str] = set()

    def add(self, reference: str) -> bool:
        """With all that it imports. False if it is an installed library's, or isn't there."""
        if (file := file_of(reference)) is None:
            return self._add_module(reference.partition(":")[0], self._roots)
        if not file.is_file() or _is_installed(str(root := import_root(file))):
            return False
        self._roots += [root, file.parent]
        self._note_import_path(root)
        self._add_parts(root, file.relative_to(root).with_suffix("").parts[:-1])
        self._add_file(file)
        return True

    def add_data(self) -> None:
        """What the sources that look in their own folder might open, by the strings in them."""
        seeking, self._seeking = self._seeking, {}
        for file, (folders, strings) in seeking.items():
            for text in sorted(strings | self._settings | self._file_names):
                for path in (match for folder in folders for match in _matches(folder, text)):
                    if not (file.is_relative_to(path) or home().is_relative_to(path)):
                        self._add_data(path)

    def _add_module(self, name: str, roots: Sequence[Path]) -> bool:
        """Of a dotted name, as many parts as are modules."""
        top = (parts := name.split("."))[0]
        if top in _LIBRARIES or top in sys.stdlib_module_names or _is_library(top):
            return False
        candidates = [root for root in (*roots, *_editable_root(top)) if _module_at(root / top)]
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
        if not self._has_room_for([file]):
            raise UsageError(
                f"With {file}, your code is past the {MOST_FILES} files and "
                f"{formatting.memory(MOST_BYTES)} that a run copies. Install its large "
                "parts with pip."
            )
        self._take([file])
        if file.suffix == ".py":
            with suppress(SyntaxError, ValueError):  # the learner names the line
                self._follow(file, text := file.read_bytes(), ast.parse(text))

    def _follow(self, file: Path, text: bytes, tree: ast.AST) -> None:
        nodes = list(ast.walk(tree))
        constants = (node.value for node in nodes if isinstance(node, ast.Constant))
        strings = {
            x for x in constants if isinstance(x, str) and re.fullmatch(r"[^\n\0]{1,200}", x)
        }
        self._file_names |= {x for x in strings if re.fullmatch(r"[\w/.-]+\.\w+", x)}
        folders = list(file.parents[: 3 if _CLIMBS.search(text) else 1])
        roots = self._roots
        if _IMPORTS_BY_NAME.search(text):
            named = (x for folder in folders for name in strings for x in _matches(folder, name))
            roots = [*roots, *folders, *(x for x in named if x.is_dir())]
            self._roots = list(dict.fromkeys(roots))

        for node in nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._add_module(alias.name, roots)
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    parts = [*(node.module or "").split("."), alias.name]
                    if 0 < node.level <= len(file.parents):
                        self._add_parts(file.parents[node.level - 1], [x for x in parts if x])
                    else:
                        self._add_module(".".join(parts), roots)
        by_name = _IMPORTS_BY_NAME.search(text)
        for name in sorted(strings | self._settings if by_name else strings):
            if re.fullmatch(r"[\w.]+(:\w+)?" if by_name else r"[\w.]+:\w+", name):
                self._add_named(name.partition(":")[0].strip("."), file.parent, whole=bool(by_name))
        if _FINDS_ITS_FOLDER.search(text):
            self._seeking[file] = folders, strings

    def _add_named(self, name: str, folder: Path, whole: bool) -> None:
        """A string that may be a module's name, or with `whole` the start of one."""
        if not re.fullmatch(r"\w+(\.\w+)*", name):
            return
        self._add_module(name, self._roots)
        if whole:
            self._add_parts(folder, name.split("."))
            for package in (root.joinpath(*name.split(".")) for root in (folder, *self._roots)):
                if package / "__init__.py" in self.files:
                    for file in sorted(package.glob("*.py")):
                        self._add_file(file)

    def _add_data(self, path: Path) -> None:
        if any(map(path.is_relative_to, self.links)) or (path / "pyvenv.cfg").exists():
            return
        files = []
        for file in _files_in(path):
            files += [file] * (file not in self.files)
            if len(files) > MOST_FILES:
                break
        if self._has_room_for(files):
            self._take(files)
        elif any(file.is_relative_to(path) for file in self.files):  # some of it is source
            for part in sorted(path.iterdir()):
                self._add_data(part)
        else:
            self.links.append(path)

    def _has_room_for(self, files: Sequence[Path]) -> bool:
        size = self._bytes + sum(file.stat().st_size for file in files)
        return len(self.files) + len(files) <= MOST_FILES and size <= MOST_BYTES

    def _take(self, files: Sequence[Path]) -> None:
        self.files |= dict.fromkeys(files)
        self._bytes += sum(file.stat().st_size for file in files)

    def _note_import_path(self, root: Path) -> None:
        if root not in self.import_paths:
            self.import_paths.append(root)


def _module_at(stem: Path) -> Path | None:
    files = (stem / "__init__.py", *(Path(f"{stem}{suffix}") for suffix in all_suffixes()))
    return next((file for file in files if file.is_file()), stem if stem.is_dir() else None)


def _matches(folder: Path, text: str) -> Iterator[Path]:
    """`.json` stands for every such file, as in f"{name}.json", and `maps/x_` for its folder."""
    text = text.lstrip("/")
    with suppress(OSError, ValueError):
        if re.fullmatch(r"\.\w+|[\w/.-]*\*[\w/.*-]*\w", text):
            yield from sorted(folder.glob(f"*{text}" if "*" not in text else text))
        elif text.strip("./"):
            for name in (text, text.rpartition("/")[0]):
                if name.strip("./") and (path := Path(os.path.normpath(folder / name))).exists():
                    yield path
                    return


def _files_in(path: Path) -> Iterator[Path]:
    if path.is_file() and os.access(path, os.R_OK):
        yield path
    for folder, inner, names in os.walk(path):
        inner[:] = sorted(x for x in inner if x != "__pycache__" and not x.startswith("."))
        for name in sorted(names):
            yield from _files_in(Path(folder, name))


@cache
def _is_installed(folder: str) -> bool:
    in_python = folder.startswith(tuple(sysconfig.get_path(x) for x in ("stdlib", "purelib")))
    return in_python or "-packages" in folder or any(Path(folder).glob("*.dist-info"))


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
