"""The Hydra groups that ship in `conf/`, and their options."""

from pathlib import Path
from typing import Any

import yaml

from marltui.errors import UsageError, suggest

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/ inside the package; a checkout has it alongside.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

GROUPS = ("experiment", "algorithm", "task", "model", "model@critic_model", "launcher")


def options(group: str) -> list[str]:
    folder = CONF / group.partition("@")[0]
    return sorted(str(file.relative_to(folder).with_suffix("")) for file in folder.rglob("*.yaml"))


def check_option(group: str, option: object) -> None:
    if option not in (known := options(group)):
        raise UsageError(f"{group}={option} isn't available. {suggest(option, known)}")


def read_option(group: str, option: str) -> dict[str, Any]:
    """The values that an option's own file sets."""
    check_option(group, option)
    values: dict[str, Any] = yaml.safe_load((CONF / group / f"{option}.yaml").read_bytes())
    return values
