"""The config groups and their options. All but the algorithms are files in `conf/`."""

import copy
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from marltui.config.sections.algorithms import ALGORITHMS
from marltui.config.sections.values import is_code
from marltui.errors import UsageError, suggest

_PACKAGE = Path(__file__).resolve().parents[2]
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

# The other options of these groups go on top of this one.
_BASES = {"experiment": "base_experiment", "launcher": "local"}
_LEFT_OUT = {
    "pettingzoo/waterworld": "PettingZoo has dropped it.",
    "hetcontrolmlp": "For diversity control, use model=dico.",
    "smacv2/": (
        "SMACv2 needs StarCraft II, and isn't built in. If you have both, task=gymnasium/custom "
        "takes its API. task=jaxmarl/smax has maps in its style, like task.map=smacv2_5_units."
    ),
}


@cache
def options(group: str) -> list[str]:
    if group == "algorithm":
        return sorted(ALGORITHMS)
    folder = CONF / group
    return sorted(str(file.relative_to(folder).with_suffix("")) for file in folder.rglob("*.yaml"))


def find_option(group: str, name: object) -> str:
    """A model goes by `mlp` as well as by `layers/mlp`."""
    for option in (str(name), f"layers/{name}"):
        if option in options(group):
            return option
    refuse_if_left_out(group, name)
    raise UsageError(f"{group}={name} isn't available. {suggest(name, options(group))}")


def refuse_if_left_out(group: str, name: object) -> None:
    """For the options that BenchMARL has and marltui lacks."""
    for start, reason in _LEFT_OUT.items():
        if str(name).startswith(start):
            raise UsageError(f"{group}={name} isn't available. {reason}")


def read_option(group: str, name: object) -> dict[str, Any]:
    option = find_option(group, name)
    if group == "algorithm":
        return {"name": option} | ALGORITHMS[option].settings().model_dump()
    base = read_file(f"{group}/{_BASES[group]}") if group in _BASES else {}
    return {**base, **read_file(f"{group}/{option}")}


def section(name: str, option: str) -> dict[str, Any]:
    """A config's section with that option. Loading a user's class is left to validation."""
    return {"name": option} if is_code(option) else read_option(GROUP_OF_SECTION[name], option)


def defaults(choices: Mapping[str, str]) -> dict[str, Any]:
    """`conf/config.yaml`, with each section filled in from its option, or the one chosen for it."""
    values: dict[str, Any] = read_file("config")
    return values | {x: section(x, choices.get(x, values[x])) for x in GROUP_OF_SECTION}


def read_file(name: str) -> Any:
    return copy.deepcopy(_parsed(CONF / f"{name}.yaml"))


@cache
def _parsed(path: Path) -> Any:
    return yaml.safe_load(path.read_bytes())
