"""What the user asked for, read from the command line or from a file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from marltui.config import catalog
from marltui.errors import UsageError, one_line, suggest


@dataclass
class Request:
    choices: dict[str, str] = field(default_factory=dict)
    """Hydra group to option."""
    values: list[tuple[str, Any]] = field(default_factory=list)
    """Dotted key and value, in the order in which they apply."""

    def choose(self, group: str, option: Any) -> None:
        group = "model@critic_model" if group == "critic_model" else group
        if group not in catalog.GROUPS:
            raise UsageError(f"There is no group {group}. {suggest(group, catalog.GROUPS)}")
        catalog.check_option(group, option)
        self.choices[group] = option


def read_overrides(overrides: Sequence[str]) -> Request:
    request, parser = Request(), OverridesParser.create()
    for text in overrides:
        try:
            override = parser.parse_overrides([text])[0]
        except HydraException:
            raise UsageError(
                f"Can't read {text!r}. Write an override as KEY=VALUE, like experiment.lr=3e-4."
            ) from None
        key = override.get_key_element().lstrip("+~")
        if override.is_delete():
            raise UsageError(f"{key} can't be removed. Give it a value, or null.")
        if override.is_sweep_override():
            raise UsageError(f"{text} is a sweep, and those aren't built yet. A list is [a,b].")
        if key in (*catalog.GROUPS, "critic_model") or "@" in key:
            request.choose(key, override.value())
        else:
            request.values.append((key, override.value()))
    return request


def read_file(path: Path) -> Request:
    """A YAML file of values, with an optional Hydra `defaults` list that chooses options."""
    content = _load_yaml(path)
    content.pop("hydra", None)  # search paths and output folders, for Hydra's own launcher
    request = Request()
    defaults = content.pop("defaults", None) or []
    for entry in defaults if isinstance(defaults, list) else [defaults]:
        if isinstance(entry, dict):
            for group, option in entry.items():
                if option != "???":  # left to the command line
                    request.choose(str(group).removeprefix("override "), option)
        elif entry != "_self_":
            raise UsageError(f"{path}: write each default as `GROUP: OPTION`, not {entry!r}.")

    for section, value in content.items():
        if isinstance(value, dict):
            if section in ("task", "algorithm") and "name" in value:  # a run's own config.yaml
                request.choose(section, value.pop("name"))
            request.values += [(f"{section}.{key}", inner) for key, inner in value.items()]
        elif section in (*catalog.GROUPS, "critic_model"):
            if value is not None:
                request.choose(section, value)
        else:
            request.values.append((str(section), value))
    return request


def _load_yaml(path: Path) -> dict[Any, Any]:
    try:
        with path.open("rb") as file:  # given bytes, the YAML reader finds the encoding
            content = OmegaConf.to_container(OmegaConf.load(file))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{path}, line {line}: {error.problem}.") from None
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UsageError(f"Can't read {path}. {one_line(error)}") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path} should hold keys and values, not a list.")
    return content
