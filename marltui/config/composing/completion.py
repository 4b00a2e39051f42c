"""The overrides that a half-typed word may become. Needs no Hydra, which is slow to load."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from marltui.config import live
from marltui.config.composing.validation import validate
from marltui.config.dotted import flattened
from marltui.config.sections import catalog
from marltui.config.sections.values import is_code

_ALLOWED = {"set": live.is_live, "resume": live.can_resume, "fork": live.can_fork}


def overrides(
    typed: str, earlier: Sequence[str], command: str, config: Mapping[str, Any] | None
) -> list[str]:
    """`config` is that of the run which the command is for, if there is one."""
    key, equals, value = typed.partition("=")
    section = key.rpartition("@")[2]
    if equals and config is None and section in catalog.GROUP_OF_SECTION:
        return _swept(key, value, catalog.options(catalog.GROUP_OF_SECTION[section]))
    if equals and config is None and key == "recipe":
        return _swept(key, value, catalog.options(key))

    settings = flattened(config or _chosen_by(earlier))
    if equals:
        return _swept(key, value, ["true", "false"] * isinstance(settings.get(key), bool))
    keys = [key for key in settings if not key.endswith(".name")]
    if allowed := _ALLOWED.get(command):
        keys = [key for key in keys if allowed(key, config or {})]
    return [
        f"{each}=" for each in (keys if config else [*catalog.GROUP_OF_SECTION, "recipe", *keys])
    ]


def _swept(key: str, value: str, choices: Iterable[str]) -> list[str]:
    """In a sweep's list, the last of the values."""
    before, comma, _ = value.rpartition(",")
    return [f"{key}={before}{comma}{choice}" for choice in choices]


def _chosen_by(words: Sequence[str]) -> dict[str, Any]:
    """The defaults, with the task, algorithm and models that the words choose."""
    choices = {
        key.rpartition("@")[2]: value.partition(",")[0]
        for key, _, value in (word.partition("=") for word in words)
        if not is_code(value)  # loading a user's class would take seconds
    }
    return validate(catalog.defaults(choices)).plain()
