"""A `--config` file, in the forms that Hydra and BenchMARL's users write.

Hydra can't compose these itself: they name BenchMARL's schemas and package, and an option in the
user's folders goes on top of marltui's of that name, where Hydra would take only one of the two.
"""

import io
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from marltui.config import limits
from marltui.config.code import mirrored
from marltui.config.dotted import as_override, flattened
from marltui.config.reading import migration
from marltui.config.reading.beside import located
from marltui.config.reading.request import Request, group_at, parse_overrides, read_overrides
from marltui.config.sections import catalog
from marltui.config.sections.values import is_code
from marltui.errors import UsageError, one_line, suggest


class _Choice(NamedTuple):
    group: str
    """The group's folder."""
    option: Any


class _File(NamedTuple):
    path: Path
    content: dict[Any, Any]
    package: str | None
    """From its `# @package` line."""


def read_file(path: Path, overrides: Sequence[str]) -> Request:
    """With the command line's overrides on top, which may choose options that are beside it."""
    if not (content := (file := _load(path)).content):
        raise UsageError(f"{path} is empty.")
    hydra = content.get("hydra")
    search_path = hydra.get("searchpath") if isinstance(hydra, dict) else None
    # pkg://benchmarl/conf needs no folder: its options are among marltui's own.
    others = [str(entry).removeprefix("file://") for entry in _as_list(search_path)]
    folders = [path.parent, *(path.parent / folder for folder in others)]

    if file.package:  # it is itself an option, in a group's folder
        folders.append(path.absolute().parent.parent)

    typed, settings = {}, []
    for text, (key, value) in zip(overrides, parse_overrides(overrides), strict=True):
        group, _, at = key.partition("@")
        place, is_word = at or group.replace("/", "."), not isinstance(value, dict | list | None)
        if is_word and (at or group_at(place) or _find(folders, group, value)):
            typed[place] = _Choice(group if at else group_at(place) or group, value)
        else:
            settings.append(text)
    # An `override` entry replaces a choice wherever that stands, so a first reading finds them.
    first = _Reader(folders, typed)
    request = first.read_primary(file)
    if first.overriding:
        request = _Reader(folders, first.overriding | typed).read_primary(file)
    return read_overrides(settings, request)


def content_of(path: Path) -> dict[Any, Any]:
    """The file's own keys and values, without the files that it brings in."""
    return _load(path).content


def sweeper_params(path: Path) -> list[str]:
    """Where Hydra's own sweepers take their ranges from, as overrides."""
    found: Any = _load(path).content
    for key in ("hydra", "sweeper", "params"):
        found = found.get(key) if isinstance(found, dict) else None
    return [f"{key}={as_override(x)}" for key, x in flattened(found or {}).items()]


class _Reader:
    def __init__(self, folders: list[Path], settled: dict[str, _Choice]) -> None:
        """`settled` are the choices that take the place of any file's, by where they go."""
        self._folders, self._settled = folders, settled
        self._request = Request()
        self.overriding: dict[str, _Choice] = {}
        self._made: set[str] = set()
        self._open: list[Path] = []
        self._files_read = count(1)

    def read_primary(self, file: _File) -> Request:
        self._read_defaults(file, folder="", place="")
        late = {}
        for place, choice in self._settled.items():
            if place not in self._made and group_at(place):
                self._choose(place, choice)
            elif place not in self._made:  # a group of the user's own goes last, as in Hydra
                late[place] = choice
        self._read_values(file, place="")
        for place, choice in late.items():
            self._choose(place, choice)
        return self._request

    def _read(self, file: _File, folder: str, place: str) -> None:
        self._read_defaults(file, folder, place)
        self._read_values(file, place)

    def _read_defaults(self, file: _File, folder: str, place: str) -> None:
        """Of a file in a group's `folder`, whose keys belong under `place`."""
        if file.path in self._open:
            raise UsageError(f"{file.path} includes itself, through its defaults.")
        if next(self._files_read) > limits.MOST_FILES:
            raise UsageError(f"A config can bring in {limits.MOST_FILES} files at most.")
        self._open.append(file.path)
        self._request.files.append(file.path)
        for entry in _as_list(file.content.get("defaults")):
            if isinstance(entry, dict):
                for key, option in entry.items():
                    self._read_choice(str(key), option, folder, place)
            elif not re.fullmatch(r"_self_|_here_", str(entry)):
                self._include(file, str(entry), folder, place)
        self._open.pop()

    def _read_choice(self, key: str, option: Any, folder: str, within: str) -> None:
        *keywords, last = key.split()
        name, _, at = last.partition("@")
        group = _joined("/", "" if name.startswith("/") else folder, name.strip("/"))
        place = _placed(at or name.strip("/").replace("/", "."), within)
        if name.startswith("/") and not at and group_at(group):
            place = place if group_at(place) else group
        if group.startswith("hydra/") or option in ("???", None):
            return
        if "optional" in keywords and not (_find(self._folders, group, option) or group_at(place)):
            return
        if "override" in keywords:
            self.overriding[place] = _Choice(group, option)
        elif place not in self._settled:
            for each in _as_list(option):
                self._choose(place, _Choice(group, each))
        elif place not in self._made:
            self._choose(place, self._settled[place])

    def _include(self, file: _File, entry: str, folder: str, within: str) -> None:
        """An entry that is a file's path, and not a group with its option."""
        name, _, at = entry.partition("@")
        group, _, option = name.strip("/").removesuffix(".yaml").rpartition("/")
        folders = self._folders if name.startswith("/") else [file.path.parent]
        if not group and (path := _find(folders, "", option)):
            included = _load(path)
            place = _placed(at, within) if at else _package_of(included, within, folder)
            self._read(included, folder, place)
        elif group and not (within and group_at(within) and not name.startswith("/")):
            top, _, rest = group.partition("/")
            key = "/" * name.startswith("/") + (top if group_at(top) else group)
            own = _joined("/", rest, option) if group_at(top) else option
            self._read_choice(key + f"@{at}" * bool(at), own, folder, within)
        elif not re.fullmatch(r"\w+_config", option):  # BenchMARL's schemas
            if not group_at(within):
                raise UsageError(f"{file.path}: there is no file for the default {entry!r}.")
            self._choose(within, _Choice(folder.partition("/")[0], name.strip("/")))

    def _read_values(self, file: _File, place: str) -> None:
        for key, value in file.content.items():
            at = _joined(".", place, str(key))
            if key != "defaults" and at != "hydra" and not self._is_replaced(at, value):
                self._request.set(at, located(value, file.path, str(key)))

    def _is_replaced(self, place: str, section: Any) -> bool:
        """A section that names its option, as a run's config.yaml does, is for that option only."""
        if place not in self._settled or not group_at(place):
            return False
        if not isinstance(section, dict):
            return True
        chosen = self._request.choices.get(place)
        return "name" in section and chosen not in (section["name"], f"layers/{section['name']}")

    def _choose(self, place: str, choice: _Choice) -> None:
        """An option in the user's own folders goes on top of marltui's of that name, if any."""
        self._made.add(place)
        (folder, option), group, request = choice, group_at(place), self._request
        if (
            path := _find(self._folders, folder, option) or _find(self._folders, group, option)
        ) is None:
            if group is None and (own := _options(self._folders, folder)):
                raise UsageError(f"{folder}={option} isn't available. {suggest(option, own)}")
            is_typed = self._settled.get(place) is choice  # and so is found from where it was typed
            request.choose(place, option if is_typed else located(option, self._request.files[0]))
            return
        file = _load(path)
        if (package := _package_of(file, place, folder)) != place or group is None:
            self._read(file, folder, package)
            return
        if group == "experiment":
            request.choose(place, "base_experiment")
        elif {option, f"layers/{option}"} & {*catalog.options(group)}:
            request.choose(place, option)
        self._read(file, folder, place)
        if place not in request.choices:
            if not any(key.startswith(f"{place}.layers.") for key in request.choices):
                catalog.refuse_if_left_out(group, option)
                raise UsageError(f"{path} needs a `name`, to say which {group} it sets.")
            request.choose(place, "sequence")


def _find(folders: Sequence[Path], group: str | None, option: Any) -> Path | None:
    if group is None or is_code(option):
        return None
    name = f"{str(option).removesuffix('.yaml')}.yaml"
    places = (folder / group / part / name for folder in folders for part in ("", "layers"))
    with suppress(OSError, ValueError):  # any value of any key is tried, and may be no file's name
        return next((path for path in places if mirrored(path).is_file()), None)
    return None


def _options(folders: Sequence[Path], group: str) -> list[str]:
    return sorted(path.stem for folder in folders for path in (folder / group).glob("*.yaml"))


def _package_of(file: _File, default: str, folder: str) -> str:
    """A header is absolute. It yields to an entry that has put the file somewhere else."""
    own = folder.replace("/", ".")
    if file.package in (None, "_group_") or (
        default != own and group_at(default) and file.package == own
    ):
        return default
    return _placed(str(file.package).replace("_group_", own), within="")


def _placed(package: str, within: str) -> str:
    if package.startswith("_global_"):
        return package.removeprefix("_global_").lstrip(".")
    return _joined(".", within, package.removeprefix("_here_").lstrip("."))


def _joined(separator: str, *parts: str) -> str:
    return separator.join(filter(None, parts))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _load(path: Path) -> _File:
    try:
        with mirrored(path).open(encoding="utf-8-sig") as file:
            limits.check_yaml(text := file.read(limits.MOST_BYTES + 1), path)
        content = OmegaConf.to_container(OmegaConf.load(io.StringIO(text)))
    except UnicodeDecodeError:
        raise UsageError(f"{path} isn't in UTF-8. Save it in that encoding.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{path}, line {line}: {error.problem}.") from None
    except (OSError, ValueError, RecursionError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UsageError(f"Can't read {path}. {one_line(error)}") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path} should hold keys and values, not a list.")
    header = re.match(r"\W*?(?:#.*\s+)*?#\s*@package\s+([\w.]+)", text)
    return _File(path, migration.upgraded(content), header[1] if header else None)
