"""A config as the dotted keys that overrides use."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

_WHOLE = ("share_policy_params", "group_map")
"""Mappings that are one setting."""


def flattened(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if f"{prefix}{key}".endswith("algorithm.declared"):  # a record, and not a setting
            continue
        if isinstance(value, Mapping) and value and key not in _WHOLE:
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def as_override(value: Any) -> str:
    """In Hydra's grammar, which takes no quotes around a mapping's keys."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{as_override(x)}" for key, x in value.items()) + "}"
    return f"[{','.join(map(as_override, value))}]" if isinstance(value, list) else spelled(value)


def shown(config: Mapping[str, Any], key: str) -> str:
    return spelled(config[key]) if key in config else "–"


def differing(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """First the keys that all have: the rest only follow from another algorithm or task."""
    keys = dict.fromkeys(key for config in configs for key in config)
    unequal = [key for key in keys if len({shown(config, key) for config in configs}) > 1]
    return sorted(unequal, key=lambda key: not all(key in config for config in configs))


def for_group(overrides: Sequence[str], group: str | None) -> list[str]:
    """Live settings, spelled so that they hold for one group."""
    if group is None:
        return list(overrides)
    return [f"groups.{group}.{text.removeprefix('experiment.')}" for text in overrides]


def key_of(override: str) -> str:
    return override.lstrip("+").partition("=")[0]


def is_sharing(override: str) -> bool:
    return key_of(override).startswith("experiment.share_policy_params")


def changes_the_game(key: str) -> bool:
    """True for the task and its settings, but for how agents are grouped and what is recorded."""
    section, setting, *_ = f"{key}.".split(".")
    return section == "task" and setting not in ("group_map", "use_state")
