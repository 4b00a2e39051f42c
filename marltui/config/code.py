"""The places in a config that name the user's code."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from marltui.errors import UsageError

MIRROR = "MARLTUI_CODE"
"""Names the folder that stands for `/` in the mirror of a run's code. See `runs/code/mirror.py`."""
# Libraries even where they run from a checkout.
LIBRARIES = {
    "marltui", "marltui_track", "torch", "torchrl", "tensordict", "vmas", "pettingzoo", "gymnasium",
    "ray", "jaxmarl",
}  # fmt: skip

NAME = r"[\w./-]+"
FILE_REFERENCE = rf"(.+\.py)(:{NAME})?"
_NAMES_CODE = re.compile(
    r"task\.env|callbacks\.\d+(\.name)?|.*algorithm\.name|.*\.(module|\w+_class)"
)


_SAYS_NOTHING = re.compile(
    r"(?i)((parallel|raw|make|create|build|get|my|custom|aec)_?)*(envs?|environment|scenario|)"
    r"(_?(creator|fn|factory))?|factory|main|src|__init__"
)


def strings_in(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each with its dotted key."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, Mapping | list):
        for name, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from strings_in(inner, f"{key}.{name}".lstrip("."))


def code_in(config: Mapping[str, Any]) -> dict[str, str]:
    """By dotted key: `file.py`, `file.py:Name`, `module:Name` or `module.Name`."""
    return {
        key: text
        for key, text in strings_in(config)
        if (_NAMES_CODE.fullmatch(key) and "kwargs." not in key and re.search("[:.]", text))
        or (re.fullmatch(r"groups\..+\.plays", key) and ":" in text)
    }


def file_of(reference: str) -> Path | None:
    """None for one that names a module."""
    found = re.fullmatch(FILE_REFERENCE, reference)
    return Path(found[1]) if found else None


def registered_id(reference: str) -> str | None:
    """The Gymnasium id in a reference like `module:Name-v0`. No Python name is written so."""
    name = reference.partition(":")[2]
    return name if re.search("[-/]", name) else None


def require_file(key: str, reference: str) -> None:
    """Only where it is typed: a run has its own copy, and doesn't need the file."""
    if (file := file_of(reference)) and not mirrored(file).is_file():
        raise UsageError(f"{key}={reference} names a file that isn't there.")


def mirrored(path: Path) -> Path:
    """Where the user's code finds that path: in its mirror, while there is one."""
    top = os.environ.get(MIRROR)
    return Path(top, *unmirrored(path.absolute()).parts[1:]) if top else path


def unmirrored(path: Path) -> Path:
    top = os.environ.get(MIRROR)
    return "/" / path.relative_to(top) if top and path.is_relative_to(top) else path


def import_root(file: Path) -> Path:
    """The folder from which it is imported: that of its outermost package, or else its own."""
    return next(folder for folder in file.parents if not _is_package(folder))


def _is_package(folder: Path) -> bool:
    return folder.name.isidentifier() and (folder / "__init__.py").is_file()


def env_title(task: str, reference: str) -> str:
    """Like `pettingzoo/Harbour`: the last word of the reference that says which env it is."""
    module, _, name = reference.rpartition(":") if ":" in reference else (reference, "", "")
    words = [*re.split(r"[/.]", module.removesuffix(".py")), *re.split(r"[/.]", name)]
    telling = [word for word in words if word and not _SAYS_NOTHING.fullmatch(word)]
    return f"{task.partition('/')[0]}/{(telling or words)[-1]}"
