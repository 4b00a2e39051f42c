"""When each setting can change: while the run trains, on a resume, in a fork, or never.

A key's type says so, or else its section's does. `values.py` has the marks.
"""

import re
from collections.abc import Mapping
from typing import Any

from marltui.config.schema import Config, GroupConfig
from marltui.config.sections.declaration import Declaration, declaration_in
from marltui.config.sections.experiment import PER_GROUP, ExperimentConfig
from marltui.config.sections.models import MODELS
from marltui.config.sections.tasks import CustomTaskConfig
from marltui.config.sections.values import Section, When
from marltui.errors import UsageError

_SCHEMAS: dict[str, list[type[Section]]] = {
    "experiment": [ExperimentConfig],
    "model": [*MODELS.values()],
    "task": [CustomTaskConfig],
}
_IN_A_GROUP = re.compile(rf"groups\.(.+?)\.(({'|'.join(GroupConfig.model_fields)})(\..*)?)")


def path_of(key: str) -> list[str]:
    """A dotted key's parts. A group's name may have dots of its own."""
    if found := _IN_A_GROUP.fullmatch(key):
        return ["groups", found[1], *found[2].split(".")]
    return re.sub(r"\[(\w+)\]", r".\1", key).split(".")


def is_live(key: str, config: Mapping[str, Any]) -> bool:
    return When.SET in _when(key, config)


def can_resume(key: str, config: Mapping[str, Any]) -> bool:
    return When.RESUME in _when(key, config)


def can_fork(key: str, config: Mapping[str, Any]) -> bool:
    return When.FORK in _when(key, config)


def live_keys(config: Mapping[str, Any]) -> list[str]:
    """The keys that a group can have its own value of come first. The task's are left out."""
    keys = [f"experiment.{key}" for key in PER_GROUP]
    for section in ("algorithm", "model", "experiment"):
        keys += (f"{section}.{key}" for key in _marks_in(section, config))
    return [key for key in dict.fromkeys(keys) if is_live(key, config)]


def places_of(key: str, group: str | None, config: Mapping[str, Any]) -> list[str]:
    """Where in a config to write a key, so that it holds for one group, or for all."""
    section, _, name = key.partition(".")
    if section == "experiment":
        own = name if name in PER_GROUP else None
    else:
        own = key if section in ("algorithm", "model") else None
    if group is not None:
        if own is None:
            raise UsageError(f"{key} holds for the whole run, so it takes no --group.")
        return [f"groups.{group}.{own}"]

    def has_own(values: Mapping[str, Any]) -> bool:
        return values.get(name) is not None if own == name else name in (values.get(section) or {})

    groups = [
        f"groups.{g}.{own}" for g, values in config["groups"].items() if own and has_own(values)
    ]
    return [key, *groups] if not groups or name in config[section] else groups


def _when(key: str, config: Mapping[str, Any]) -> When:
    path = path_of(key)
    owner: type[Section] = Config
    if path[0] == "groups" and path[2:]:
        path, owner = path[2:], GroupConfig
    if owner is GroupConfig and path[0] in PER_GROUP:
        path = ["experiment", *path]
    usual = owner.marks().get(path[0], When.RESTART)
    return _marks_in(path[0], config).get(path[1], usual) if path[1:] else usual & ~When.SET


def _marks_in(section: str, config: Mapping[str, Any]) -> dict[str, When]:
    if section != "algorithm":
        return {k: x for schema in _SCHEMAS.get(section, ()) for k, x in schema.marks().items()}
    declared = _declarations(config)
    fixed = {key: When.NEVER for each in declared for key in each.fixed}
    return fixed | {key: When.ALWAYS for each in declared for key in each.live}


def _declarations(config: Mapping[str, Any]) -> list[Declaration]:
    sections = (each.get("algorithm") for each in (config, *(config.get("groups") or {}).values()))
    return [found for section in sections if section and (found := declaration_in(section))]
