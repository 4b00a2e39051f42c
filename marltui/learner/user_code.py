"""Loading the classes and functions that a config names."""

import hashlib
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from marltui.errors import UsageError, suggest


def load(reference: str, default_name: str | None = None) -> Any:
    """From `file.py:Name`, `module:Name` or `module.Name`."""
    file, separator, name = reference.rpartition(".py:")
    if reference.endswith(".py"):
        file, name = reference.removesuffix(".py"), default_name or ""
    elif not separator:
        try:
            return pkgutil.resolve_name(reference)
        except (ImportError, AttributeError) as error:
            raise UsageError(f"Can't import {reference}: {error}.") from error

    module = _import_file(Path(f"{file}.py"))
    if not hasattr(module, name):
        own = [
            k for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
        ]
        raise UsageError(f"{file}.py has no {name!r}. Write file.py:Name. {suggest(name, own)}")
    return getattr(module, name)


def allow_imports_from(folder: str) -> None:
    """After the installed packages, so that a file named like one of them doesn't replace it."""
    if folder not in sys.path:
        sys.path.append(folder)


def _import_file(path: Path) -> ModuleType:
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if name not in sys.modules:
        allow_imports_from(str(path.parent))
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise UsageError(f"Can't import {path}.")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def name_of(function: Callable[..., Any]) -> str:
    """For a message about what it did, with its file and line."""
    function = inspect.unwrap(function)
    function = getattr(function, "func", function)  # a partial's
    if (code := getattr(function, "__code__", None)) is None:
        return repr(function)
    return f"{function.__qualname__} (at {Path(code.co_filename).name}, line {code.co_firstlineno})"
