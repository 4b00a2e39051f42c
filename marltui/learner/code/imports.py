"""Importing the user's modules from the mirror of a run's copy."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, all_suffixes
from pathlib import Path
from types import ModuleType

from marltui.config.code import LIBRARIES, MIRROR
from marltui.learner.code.opens import Copier
from marltui.processes import leave_deleted_directory
from marltui.runs.code.mirror import Mirror, mirror_of
from marltui.runs.run import Run
from marltui.runs.state.changes import Change
from marltui.runs.trust import is_trusted
from marltui.vault import look_beside


class _CopyFirst:
    """An import finder: a copied module wins over one of its name that is installed or on a path.

    The rest of the project comes after the installed packages, so as to replace none of them.
    """

    def __init__(self, mirror: Mirror) -> None:
        self.top, copy = mirror.top, mirror.copy
        folders = [copy.original(path) for path in copy.import_paths]
        self.paths = [str(mirror.of(folder)) for folder in folders]
        modules = [copy.original(x) for x in copy.files if x.endswith(tuple(all_suffixes()))]
        self.names = {
            module.relative_to(folder).parts[0].partition(".")[0]
            for folder in folders
            for module in modules
            if module.is_relative_to(folder)
        } - {*sys.stdlib_module_names, *LIBRARIES}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.names or (spec := PathFinder.find_spec(name, self.paths)) is None:
            return None
        if spec.origin is None:  # a folder without `__init__.py` yields to a package, as ever
            if (other := PathFinder.find_spec(name)) and other.origin:
                return None
            spec.submodule_search_locations = list(spec.submodule_search_locations or ())
        return spec

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        for path in self.paths:
            allow_imports_from(path)

    def take_modules(self) -> dict[str, ModuleType]:
        def is_mine(name: str, module: ModuleType) -> bool:
            own = getattr(module, "__dict__", {})
            place = own.get("__file__") or (own.get("__package__") == name and own.get("__path__"))
            return name.partition(".")[0] in self.names or str(self.top) in str(place)

        found = [name for name, module in list(sys.modules.items()) if is_mine(name, module)]
        return {name: sys.modules.pop(name) for name in found}


def allow_imports_from(folder: str) -> None:
    """The folder goes after the installed packages, so that its files replace none of them."""
    # A relative entry would stand for whichever folder the process is in later.
    if (folder := str(Path(folder).absolute())) not in sys.path:
        sys.path.append(folder)


def join_mirror() -> None:
    """Import from the mirror, in an env worker or the like that `importing_from` surrounds."""
    top = os.environ.get(MIRROR)
    if top and not any(isinstance(each, _CopyFirst) for each in sys.meta_path):
        _CopyFirst(mirror := Mirror(Path(top))).install()
        if mirror.journal_path.exists():  # some process stores what the code opens
            sys.addaudithook(Copier(mirror).hear)


@contextmanager
def importing_from(mirror: Mirror) -> Iterator[None]:
    """Within this, modules of the same names that were imported from elsewhere are set aside."""
    finder, is_nested = _CopyFirst(mirror), os.environ.get(MIRROR) == str(mirror.top)
    others = finder.take_modules()
    finder.install()
    try:
        with mirror.in_use():
            yield
    finally:
        finder.take_modules()
        sys.modules.update(others)
        sys.meta_path.remove(finder)
        if not is_nested:
            sys.path[:] = [x for x in sys.path if not Path(x).is_relative_to(mirror.top)]


@contextmanager
def code_of(run: Run, changes: Sequence[Change]) -> Iterator[Mirror | None]:
    """Within this, the user's code is what the run had after these changes.

    The working directory is that of the launch, so that a relative path means the same file.
    """
    folder, copy = Path(run.manifest().working_directory), run.code.after(changes)
    look_beside(run.path)
    with _working_in(folder):
        if copy is None:
            if is_trusted(run):
                allow_imports_from(str(folder))
            yield None
            return
        with importing_from(mirror := mirror_of(run.code, copy)):
            allow_imports_from(str(mirror.of(folder.absolute())))
            yield mirror


@contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    """Unlike `contextlib.chdir`, this puts up with either folder being gone."""
    leave_deleted_directory()
    earlier = Path.cwd()
    with suppress(OSError):
        os.chdir(folder)
    try:
        yield
    finally:
        with suppress(OSError):
            os.chdir(earlier)
