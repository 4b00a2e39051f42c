"""The config of a run under `exec`: only what marltui needs to place, score and keep it."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from marltui.config.composing.compose import compose, with_settings
from marltui.config.reading.request import parse_overrides
from marltui.config.schema import Config
from marltui.config.secrets import command_with_secrets_hidden
from marltui.credentials import could_be_secret, is_secret_name
from marltui.errors import UsageError
from marltui.vault import MASK, hide

_EXPERIMENT = ("score", "score_mode", "checkpoint_seconds", "keep_checkpoints_num", "threads")
_KEYS = re.compile(rf"seed|task\.label|launcher(\..+)?|experiment\.({'|'.join(_EXPERIMENT)})")
_SEED = re.compile(r"(?:^|(?<= ))(?:--seed[ =]|seed=)(\d+)(?= |$)")


def compose_external(
    words: Sequence[str], variables: Sequence[str] = ()
) -> tuple[Config, dict[str, Any]]:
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
                "variable, use --env NAME."
            )
    seeds = [f"seed={seed}" for seed in _SEED.findall(" ".join(command))]
    config = compose(["experiment.threads=1", *seeds, *overrides])
    if variables:
        given, program = split_variables(command)
        command = [
            "env",
            *map(_assignment, variables),
            *(f"{k}={x}" for k, x in given.items()),
            *program,
        ]
    command = command_with_secrets_hidden(command)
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


def split_variables(command: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Returns a leading `env`'s variables, which `ps` would show to all, and the other words."""
    count = len([*takewhile(lambda word: re.match(r"\w+=", word), command[1:])])
    rest = list(command[1 + count :])
    if command[0] != "env" or not rest or rest[0].startswith("-"):
        return {}, list(command)
    return dict(word.split("=", 1) for word in command[1 : 1 + count]), rest


def _assignment(variable: str) -> str:
    """From `NAME=VALUE`, or from `NAME`, whose value is taken from the environment."""
    name, equals, value = variable.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise UsageError("--env takes a variable's NAME, or NAME=VALUE.")
    if not equals and name not in os.environ:
        raise UsageError(f"--env {name}: no such variable is set. Export it first.")
    value = value if equals else os.environ[name]
    return f"{name}={hide(value) if could_be_secret(value) and not equals else value}"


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
    """The command's `name`, and its words as keys and values, so that `compare` can tell them."""
    key, settings = "words", dict[str, str]()
    for word in _SEED.sub("", " ".join(command[command[0] == "env" :])).split():
        if "=" in word or word.startswith("--"):
            name, _, value = word.partition("=")
            settings[name] = value
            key = "words" if value else name
        else:
            settings[key] = f"{settings.get(key, '')} {word}".strip()
    # Another token makes no other experiment.
    settings = {key: x for key, x in settings.items() if not (is_secret_name(key) and MASK in x)}
    return settings | {"name": _name_of(command)}


def _name_of(command: Sequence[str]) -> str:
    """The command's script or module, or else its program."""
    named = (
        y for x, y in zip(["", *command], command, strict=False) if x == "-m" or y.endswith(".py")
    )
    return Path(next(named, split_variables(command)[1][0])).name[:80]
