"""Loading the classes and functions that a config names, from the run's own copy if it has one."""

import hashlib
import importlib
import inspect
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from marltui.config.code import file_of, import_root
from marltui.errors import UsageError, one_line, suggest

# From the original folder to its copy. In the environment, so that worker processes have it too.
_COPIED = "MARLTUI_CODE"


def load(reference: str, default_name: str = "") -> Any:
    """From `file.py:Name`, `module:Name` or `module.Name`."""
    file = file_of(reference)
    place, _, name = reference.rpartition(":" if file or ":" in reference else ".")
    if not place:
        place, name = name, default_name
    try:
        module = _import_file(_in_copy(file)) if file else importlib.import_module(place)
    except (ImportError, SyntaxError) as error:
        raise UsageError(f"Can't import {reference}. {one_line(error)}") from error
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [k for k, v in vars(module).items() if callable(v) and not k.startswith("_")]
        own.sort(key=lambda k: getattr(vars(module)[k], "__module__", "") != module.__name__)
        raise UsageError(
            f"{place} has no {name!r}. Write {place}:Name. {suggest(name, own)}"
        ) from None


def parameters_of(factory: Any) -> dict[str, inspect.Parameter]:
    """A class's are its `__init__`'s, which a metaclass such as TorchRL's would hide."""
    if not inspect.isclass(factory):
        return dict(inspect.signature(factory).parameters)
    return dict(list(inspect.signature(factory.__init__).parameters.items())[1:])


def allow_imports_from(folder: str) -> None:
    """After the installed packages, so that a file named like one of them doesn't replace it."""
    if folder not in sys.path:
        sys.path.append(folder)


@contextmanager
def importing_from(copy: Path, original: str, import_paths: list[str]) -> Iterator[None]:
    """Meanwhile, modules of the same names that were imported from elsewhere are set aside."""
    paths = [str(copy / each) for each in import_paths]
    names = {entry.name.partition(".")[0] for path in paths for entry in Path(path).iterdir()}

    def take_modules() -> dict[str, ModuleType]:
        found = [name for name in sys.modules if name.partition(".")[0] in names]
        return {name: sys.modules.pop(name) for name in found}

    others, earlier = take_modules(), os.environ.get(_COPIED, "")
    sys.path[:0], os.environ[_COPIED] = paths, json.dumps([original, str(copy)])
    try:
        yield
    finally:
        take_modules()
        sys.modules.update(others)
        sys.path[:] = [entry for entry in sys.path if not Path(entry).is_relative_to(copy)]
        os.environ[_COPIED] = earlier


def _in_copy(file: Path) -> Path:
    if places := os.environ.get(_COPIED):
        original, copy = json.loads(places)
        if file.is_relative_to(original) and (own := copy / file.relative_to(original)).exists():
            return Path(own)
    return file


def _import_file(path: Path) -> ModuleType:
    """Under its own name where that is free, so that it is the module that its project imports."""
    if not path.is_file():
        raise UsageError(f"{path} isn't there.")
    root = import_root(path)
    for folder in (root, path.parent):
        allow_imports_from(str(folder))
    importlib.invalidate_caches()
    parts = [x for x in path.relative_to(root).with_suffix("").parts if x != "__init__"]
    in_package = root != path.parent
    own = root / parts[0] / "__init__.py" if in_package else path
    if (in_package or not _has_relative_imports(path)) and _origin_of(parts[0]) == str(own):
        return importlib.import_module(".".join(parts))
    # As part of a package that stands for its folder, so that its relative imports work.
    package = f"marltui_user_{hashlib.sha256(bytes(root)).hexdigest()[:8]}"
    if package not in sys.modules:
        spec = ModuleSpec(package, loader=None, is_package=True)
        spec.submodule_search_locations = [str(root)]
        sys.modules[package] = module_from_spec(spec)
    name = ".".join([package, *(part.replace(".", "_") for part in parts)])
    if name not in sys.modules and "." in path.stem:  # no import statement can spell it
        found: Any = spec_from_file_location(name, path)
        sys.modules[name] = module_from_spec(found)
        found.loader.exec_module(sys.modules[name])
    return importlib.import_module(name)


def _has_relative_imports(path: Path) -> bool:
    return bool(re.search(rb"(?m)^\s*from\s+\.", path.read_bytes()))


def _origin_of(name: str) -> str | None:
    with suppress(ImportError, ValueError):
        return spec.origin if name.isidentifier() and (spec := find_spec(name)) else None
    return None


def name_of(function: Callable[..., Any]) -> str:
    """For a message about what it did, with its file and line."""
    function = inspect.unwrap(function)
    function = getattr(function, "func", function)  # a partial's
    if (code := getattr(function, "__code__", None)) is None:
        return repr(function)
    return f"{function.__qualname__} (at {Path(code.co_filename).name}, line {code.co_firstlineno})"
