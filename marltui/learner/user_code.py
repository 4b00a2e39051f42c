"""Loading the classes and functions that a config names, from the run's own copy if it has one."""

import hashlib
import importlib
import inspect
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from marltui.config.code import file_of, import_root, mirrored, unmirrored
from marltui.errors import UsageError, one_line, suggest
from marltui.learner.code.imports import allow_imports_from, join_mirror


def load(reference: str, default_name: str = "") -> Any:
    """The reference is `file.py:Name`, `module:Name` or `module.Name`."""
    module, (place, name) = load_module(reference), _parts_of(reference)
    name = name or default_name
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [k for k, v in vars(module).items() if callable(v) and not k.startswith("_")]
        own.sort(key=lambda k: getattr(vars(module)[k], "__module__", "") != module.__name__)
        raise UsageError(
            f"{place} has no {name!r}. Write {place}:Name. {suggest(name, own)}"
        ) from None


def load_module(reference: str) -> ModuleType:
    join_mirror()
    try:
        if file := file_of(reference):
            return _import_file(mirrored(file))
        return importlib.import_module(_parts_of(reference)[0])
    except (ImportError, SyntaxError) as error:
        raise UsageError(f"Can't import {reference}. {one_line(error)}") from error


def _parts_of(reference: str) -> tuple[str, str]:
    place, _, name = reference.rpartition(":" if file_of(reference) or ":" in reference else ".")
    return (place, name) if place else (name, "")


def parameters_of(factory: Any) -> dict[str, inspect.Parameter]:
    """A class has those of its `__init__`, which a metaclass such as TorchRL's would hide."""
    if not inspect.isclass(factory):
        return dict(inspect.signature(factory).parameters)
    return dict(list(inspect.signature(factory.__init__).parameters.items())[1:])


def add_package(name: str, folder: str) -> None:
    """Let the folder's modules be imported under this name, without running its `__init__`."""
    spec = ModuleSpec(name, loader=None, is_package=True)
    spec.submodule_search_locations = [folder]
    sys.modules.setdefault(name, module_from_spec(spec))


def _import_file(path: Path) -> ModuleType:
    """A file gets its own name if that is free, so that its project imports the same module."""
    if not path.is_file():
        raise UsageError(f"{unmirrored(path)} isn't there.")
    root = import_root(path := path.absolute())
    for folder in (root, path.parent):
        allow_imports_from(str(folder))
    importlib.invalidate_caches()
    parts = [x for x in path.relative_to(root).with_suffix("").parts if x != "__init__"]
    in_package = root != path.parent
    own = root / parts[0] / "__init__.py" if in_package else path
    if (in_package or not _has_relative_imports(path)) and _origin_of(parts[0]) == str(own):
        return importlib.import_module(".".join(parts))
    # Otherwise a package stands for the file's folder, so that its relative imports work.
    package = f"marltui_user_{hashlib.sha256(bytes(root)).hexdigest()[:8]}"
    add_package(package, str(root))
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
    """Names a function with its file and line, for a message about what it did."""
    function = inspect.unwrap(function)
    function = getattr(function, "func", function)  # a partial's
    if (code := getattr(function, "__code__", None)) is None:
        return repr(function)
    return f"{function.__qualname__} (at {Path(code.co_filename).name}, line {code.co_firstlineno})"
