"""The config of a run under `exec`: only what marltui needs to place, score and keep it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from marltui.config.compose import compose, with_settings
from marltui.config.request import parse_overrides
from marltui.config.schema import Config
from marltui.errors import UsageError

_EXPERIMENT = ("score", "score_mode", "checkpoint_seconds", "keep_checkpoints_num", "threads")
_KEYS = re.compile(rf"seed|task\.label|launcher(\..+)?|experiment\.({'|'.join(_EXPERIMENT)})")
_SEED = re.compile(r"(?:^|(?<= ))(?:--seed[ =]|seed=)(\d+)(?= |$)")


def compose_external(words: Sequence[str]) -> tuple[Config, dict[str, Any]]:
    """From any overrides and then the command. Returns a whole config, and the part to store."""
    count = next((n for n, word in enumerate(words) if not re.match(r"[\w.+]+=", word)), None)
    if count is None:
        raise UsageError("Give the command to run, like: marltui exec -- python train.py")
    overrides, command = words[:count], list(words[count:])
    for key, _ in parse_overrides(overrides):
        if not _KEYS.fullmatch(key):
            keys = ", ".join(f"experiment.{name}" for name in _EXPERIMENT)
            raise UsageError(
                f"exec takes seed, task.label, launcher.* and {keys}; not {key}. To set a "
                "variable, put `env NAME=VALUE` before the command."
            )
    seeds = [f"seed={seed}" for seed in _SEED.findall(" ".join(command))]
    config = compose(["experiment.threads=1", *seeds, *overrides])
    values, name = config.plain(), _name_of(command)
    stored = {
        "seed": config.seed,
        "command": command,
        "task": {"name": config.task.label or name},
        "algorithm": {"name": name},
        "model": {},
        "critic_model": {},
        "experiment": {key: values["experiment"][key] for key in _EXPERIMENT},
        "launcher": values["launcher"],
    }
    return config, stored


def whole_config(stored: Mapping[str, Any], overrides: Sequence[str] = ()) -> Config:
    """For a resume, which can change only where it runs."""
    for key, _ in (changed := parse_overrides(overrides)):
        if not key.startswith("launcher."):
            raise UsageError(f"A resume of your own trainer can't change {key}. Use `marltui set`.")
    values = compose().plain()
    values |= {"launcher": stored["launcher"]}
    values["experiment"] |= stored["experiment"]
    return with_settings(values, dict(changed), None)


def settings_in(command: Sequence[str]) -> dict[str, str]:
    """Its `name`, and its words as keys and values, for `compare` to show those that differ."""
    key, settings = "words", dict[str, str]()
    for word in _SEED.sub("", " ".join(command)).split():
        if "=" in word or word.startswith("--"):
            name, _, value = word.partition("=")
            settings[name] = value
            key = "words" if value else name
        else:
            settings[key] = f"{settings.get(key, '')} {word}".strip()
    return settings | {"name": _name_of(command)}


def _name_of(command: Sequence[str]) -> str:
    """Its script or module, or else its program."""
    named = (
        y for x, y in zip(["", *command], command, strict=False) if x == "-m" or y.endswith(".py")
    )
    return Path(next(named, command[0])).name[:80]
