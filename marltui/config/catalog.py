"""The Hydra groups that ship in `conf/`, and their options."""

import copy
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from marltui.errors import UsageError, suggest

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/ inside the package; a checkout has it alongside.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

GROUP_OF_SECTION = {
    "experiment": "experiment",
    "algorithm": "algorithm",
    "task": "task",
    "model": "model",
    "critic_model": "model",
    "launcher": "launcher",
}

_LEFT_OUT = {
    "pettingzoo/waterworld": "PettingZoo has dropped it.",
    "hetcontrolmlp": "For diversity control, use model=dico.",
    "smacv2/": "SMACv2 isn't on PyPI. If you have it, wrap it as task=torchrl/custom.",
}


@cache
def options(group: str) -> list[str]:
    folder = CONF / group
    return sorted(str(file.relative_to(folder).with_suffix("")) for file in folder.rglob("*.yaml"))


def find_option(group: str, name: object) -> str:
    """A model goes by `mlp` as well as by `layers/mlp`."""
    for option in (str(name), f"layers/{name}"):
        if option in options(group):
            return option
    reasons = [reason for start, reason in _LEFT_OUT.items() if str(name).startswith(start)]
    way_out = reasons[0] if reasons else suggest(name, options(group))
    raise UsageError(f"{group}={name} isn't available. {way_out}")


def read_option(group: str, name: object) -> dict[str, Any]:
    """An option's values, with those of the option beside it that it extends."""
    option = find_option(group, name)
    values: dict[str, Any] = copy.deepcopy(_parsed(CONF / group / f"{option}.yaml"))
    extended, *_ = values.pop("defaults", ["_self_"])
    return (
        values if extended == "_self_" else read_option(group, extended.partition("@")[0]) | values
    )


def read_file(name: str) -> Any:
    """One that is in no group."""
    return _parsed(CONF / f"{name}.yaml")


@cache
def _parsed(path: Path) -> Any:
    return yaml.safe_load(path.read_bytes())
