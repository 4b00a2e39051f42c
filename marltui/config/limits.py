"""Limits on what is read as a config, checked before anything that is slow or recursive."""

import re
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any

import yaml

from marltui.errors import UsageError

MOST_BYTES = 256 * 1024
MOST_FILES = 64
MOST_DEPTH = 20
MOST_VALUES = 10_000
MOST_OVERRIDE_CHARACTERS = 10_000
# Each can stand for several others, so their work grows exponentially.
MOST_INTERPOLATIONS = 20
MOST_RUNS = 1000  # Slurm's usual limit on a job array is 1,001
MOST_AGENTS = 5000
_COUNTS_ENTITIES = re.compile(
    r"N|(n|num)_\w*(agent|player|adversar|good|walker|landmark|obstacle|target|food|package)\w*"
)
MOST_ENVS, MOST_VECTORISED_ENVS = 10_000, 1_000_000
# Times launcher.stall_seconds. Loading torch over NFS and building envs can take minutes.
PATIENCE_AT_START = 10
PATIENCE_BEFORE_RESTART = 10  # times launcher.stall_seconds


def check_size(arguments: Mapping[str, Any], n_envs: int, vectorised: bool) -> None:
    """A simulator would build these one by one, for hours, before anything could be said."""
    for key, count in arguments.items():
        if _COUNTS_ENTITIES.fullmatch(key) and isinstance(count, int) and count > MOST_AGENTS:
            raise UsageError(f"The task's {key} is {count:,}, and the limit is {MOST_AGENTS:,}.")
    if n_envs > (most := MOST_VECTORISED_ENVS if vectorised else MOST_ENVS):
        raise UsageError(f"The run asks for {n_envs:,} envs, and this task's limit is {most:,}.")


def check_yaml(text: str, name: object) -> None:
    """An alias counts for all that it stands for."""
    if len(text) > MOST_BYTES:
        raise UsageError(f"{name} is over {MOST_BYTES // 1024} KiB, the limit for a config.")
    total, opened, anchored = 0, list[tuple[Any, int]](), dict[Any, int]()
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            anchored[event.anchor] = MOST_VALUES  # for an alias inside its own anchor
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchored[anchor] = total - before
        total += anchored.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        line = event.start_mark.line + 1 if event.start_mark else 1
        if len(opened) > MOST_DEPTH:
            raise UsageError(f"{name}, line {line}: nested more than {MOST_DEPTH} deep.")
        if total > MOST_VALUES:
            raise UsageError(f"{name}, line {line}: more than {MOST_VALUES:,} keys and values.")


def check_overrides(overrides: Iterable[str]) -> None:
    text = " ".join(overrides)
    if len(text) > MOST_OVERRIDE_CHARACTERS:
        raise UsageError(
            f"The overrides are over {MOST_OVERRIDE_CHARACTERS:,} characters. Use --config FILE."
        )
    depths = accumulate((each in "[{(") - (each in ")}]") for each in text)
    if (
        max(depths, default=0) > MOST_DEPTH
        or max(_dots(each) for each in text.split() or [""]) > MOST_DEPTH
    ):
        raise UsageError(f"An override is nested more than {MOST_DEPTH} deep.")


def check_interpolations(values: object) -> None:
    if str(values).count("${") > MOST_INTERPOLATIONS:
        raise UsageError(f"A config can have {MOST_INTERPOLATIONS} interpolations at most.")


def check_sweep(n_runs: int) -> None:
    if n_runs > MOST_RUNS:
        raise UsageError(f"A sweep can have {MOST_RUNS:,} runs at most. Split it into several.")


def _dots(override: str) -> int:
    return override.partition("=")[0].count(".")
