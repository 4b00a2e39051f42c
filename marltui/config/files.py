"""A `--config` file, as BenchMARL's users write them.

Hydra can't read these itself without BenchMARL, whose schemas and package they name.
"""

import io
import re
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from marltui.config import catalog, limits
from marltui.config.request import Request, group_at
from marltui.errors import UsageError, one_line


def read_file(path: Path, typed: dict[str, str]) -> Request:
    """`typed` are the command line's choices, which take the place of the file's."""
    content = _load_yaml(path)
    if not content:
        raise UsageError(f"{path} is empty.")
    hydra = content.pop("hydra", None)
    search_path = hydra.get("searchpath") if isinstance(hydra, dict) else None
    # pkg://benchmarl/conf needs no folder: its options are among marltui's own.
    folders = [str(entry).removeprefix("file://") for entry in _as_list(search_path)]
    reader = _Reader([path.parent, *(path.parent / folder for folder in folders)], typed)
    for place, option in typed.items():
        reader.choose(place, option)
    reader.read(path, content, place="")
    return reader.request


class _Reader:
    def __init__(self, folders: list[Path], typed: dict[str, str]) -> None:
        self._typed = typed
        self.request = Request()
        self._folders = folders
        self._open: list[Path] = []
        self._files_read = count(1)

    def read(self, path: Path, content: dict[Any, Any], place: str) -> None:
        """A file whose keys belong under `place`: first its `defaults`, then its own values."""
        if path in self._open:
            raise UsageError(f"{path} includes itself, through its defaults.")
        self._open.append(path)
        if next(self._files_read) > limits.MOST_FILES:
            raise UsageError(f"A config can bring in {limits.MOST_FILES} files at most.")
        prefix = f"{place}." if place else ""
        for entry in _as_list(content.pop("defaults", None)):
            if isinstance(entry, dict):
                for key, option in entry.items():
                    group, _, at = str(key).removeprefix("override ").partition("@")
                    settled = option in ("???", None) or prefix + (at or group) in self._typed
                    if not settled and not group.startswith("hydra/"):
                        self.choose(prefix + (at or group), option)
            elif (sibling := path.with_name(f"{Path(str(entry)).name}.yaml")).is_file():
                self.read(sibling, _load_yaml(sibling), place)
            elif not re.fullmatch(r"_self_|\w+_config", str(entry)):  # BenchMARL's schemas
                if not place:
                    raise UsageError(f"{path}: there is no file for the default {entry!r}.")
                self.request.choose(place, entry)
        for key, value in content.items():
            if self._is_replaced(f"{prefix}{key}", value):
                continue
            self.request.set(f"{prefix}{key}", _with_located_code(value, path.parent))
        self._open.pop()

    def _is_replaced(self, place: str, section: Any) -> bool:
        """A section that names its option, as a run's config.yaml does, is for that option only."""
        if place not in self._typed or not isinstance(section, dict) or "name" not in section:
            return False
        return self._typed[place] not in (section["name"], f"layers/{section['name']}")

    def choose(self, place: str, option: Any) -> None:
        """An option in the user's own folders goes on top of marltui's of that name, if any."""
        group = group_at(place)
        spellings = (f"{group}/{option}.yaml", f"{group}/layers/{option}.yaml")
        own = [folder / name for folder in self._folders for name in spellings]
        file = next((file for file in own if file.is_file()), None)
        if file is None or group is None:
            self.request.choose(place, _with_located_code(option, self._folders[0]))
            return
        if group == "experiment":
            self.request.choose(place, "base_experiment")
        elif option in catalog.options(group):
            self.request.choose(place, option)
        self.read(file, _load_yaml(file), place)
        if place not in self.request.choices:
            raise UsageError(f"{file} needs a `name`, to say which {group} it sets.")


def _with_located_code(value: Any, folder: Path) -> Any:
    """A `file.py:Name` is looked for beside the config, and then in the working directory."""
    if isinstance(value, dict):
        return {key: _with_located_code(inner, folder) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_located_code(inner, folder) for inner in value]
    code = re.fullmatch(r"(.+\.py)(:\w+)?", value) if isinstance(value, str) else None
    return str(folder / value) if code and (folder / code[1]).is_file() else value


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _load_yaml(path: Path) -> dict[Any, Any]:
    try:
        with path.open("rb") as file:  # given bytes, the YAML reader finds the encoding
            limits.check_yaml(text := file.read(limits.MOST_BYTES + 1), path)
        content = OmegaConf.to_container(OmegaConf.load(io.BytesIO(text)))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{path}, line {line}: {error.problem}.") from None
    except (OSError, ValueError, RecursionError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UsageError(f"Can't read {path}. {one_line(error)}") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path} should hold keys and values, not a list.")
    return content
