"""What the user asked for, whether on the command line or in a file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from marltui.config import limits
from marltui.config.sections import catalog
from marltui.config.sections.values import is_code, locate_class
from marltui.errors import UsageError, suggest

_MODEL = re.compile(r"(groups\..+?\.)?(critic_)?model(\.layers\.[^.]+)?")
_ALGORITHM = re.compile(r"(groups\..+?\.)?algorithm")


def group_at(place: str) -> str | None:
    """The config group whose options go at this dotted key, if any."""
    if _MODEL.fullmatch(place):
        return "model"
    return "algorithm" if _ALGORITHM.fullmatch(place) else catalog.GROUP_OF_SECTION.get(place)


@dataclass
class Request:
    choices: dict[str, str] = field(default_factory=dict)
    """Dotted key to the option that fills it."""
    values: list[tuple[str, Any]] = field(default_factory=list)
    """Dotted key and value, in the order in which they apply."""
    files: list[Path] = field(default_factory=list)
    """The files that the request was read from."""

    def choose(self, place: str, option: Any) -> None:
        if (group := group_at(place)) is None:
            known = catalog.GROUP_OF_SECTION
            raise UsageError(f"There is no group {place}. {suggest(place, known)}")
        if group == "algorithm" and is_code(option):
            try:
                self.choices[place] = locate_class(str(option))
            except ValueError as error:
                raise UsageError(f"{place}={option} {error}") from None
            return
        if group == "model" and is_code(option):
            self.values.append((f"{place}.module", option))
            option = "custom"
        self.choices[place] = catalog.find_option(group, option)

    def set(self, key: str, value: Any) -> None:
        """Sections merge key by key. Any other value, a mapping too, replaces what was there."""
        is_section = group_at(key) or re.fullmatch(r"groups(\.[^.]+)?|.*model\.layers", key)
        if is_section and isinstance(value, dict):
            for name, inner in value.items():
                self.set(f"{key}.{name}", inner)
        elif group_at(key):
            if value is not None:
                self.choose(key, value)
        elif key.endswith(".name") and group_at(key.removesuffix(".name")):
            self.choose(key.removesuffix(".name"), value)
        elif not re.fullmatch(rf"{_ALGORITHM.pattern}\.declared(\..*)?", key):  # the class says
            self.values.append((key, value))


def read_overrides(overrides: Sequence[str], request: Request | None = None) -> Request:
    request = request or Request()
    for key, value in parse_overrides(overrides):
        if "@" in key:  # Hydra's GROUP@PLACE=OPTION
            request.choose(key.partition("@")[2], value)
        else:
            request.set(key, value)
    return request


def parse_overrides(overrides: Sequence[str]) -> list[tuple[str, Any]]:
    limits.check_overrides(overrides)
    parser = OverridesParser.create()
    return [_parse(parser, text) for text in overrides]


def _parse(parser: OverridesParser, text: str) -> tuple[str, Any]:
    try:
        override = parser.parse_overrides([text])[0]
    except HydraException:
        # Hydra wants quotes around a path with an accent or a bracket, and the shell eats them.
        if plain := re.fullmatch(r"([\w.]+)=([\w/~.][^=]*)", text):
            return plain[1], plain[2]
        raise UsageError(
            f"Can't read {text!r}. Write an override as KEY=VALUE, like experiment.lr=3e-4."
        ) from None
    key = override.get_key_element().lstrip("+~")
    if override.is_delete():
        raise UsageError(f"{key} can't be removed. Give it a value, or null.")
    if override.is_sweep_override():
        raise UsageError(f"{text} is a sweep, which only `launch -m` takes. A list is [a,b].")
    return key, override.value()
