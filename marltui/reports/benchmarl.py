"""Reading what BenchMARL's csv logger wrote. Its pickles are never opened, and no text is run."""

import ast
import csv
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from marltui import formatting
from marltui.errors import UsageError
from marltui.reports import marl_eval
from marltui.runs.history.metrics import ITERATION, POINT, Series

_COUNTER = "counters_total_frames"
# From a file's name to marltui's key. The first that matches holds; GROUP is any group's name.
_KEYS = {
    _COUNTER: "frames",
    "timers_total_time": "time",
    "timers_collection_time": "time/collect",
    "timers_evaluation_time": "time/evaluate",
    "collection_GROUP_reward_episode_reward_mean": r"return/\1",
    "eval_GROUP_reward_episode_reward_mean": r"eval_return/\1",
    "train_GROUP_grad_norm_loss_(?:objective|actor)": r"grad_norm/\1/policy",
    "train_GROUP_grad_norm_loss_(?:critic|value|qvalue)": r"grad_norm/\1/critic",
    "train_GROUP_grad_norm_loss": r"grad_norm/\1",
    "train_GROUP_loss_(.+)": r"loss/\1/\2",
    "train_GROUP_loss": r"loss/\1/td",
    "train_GROUP_(entropy|alpha)": r"\2/\1",
    "train_GROUP_kl_approx": r"ppo/\1/kl",
    "train_GROUP_(clip_fraction|explained_variance)": r"ppo/\1/\2",
    "(.+)": r"benchmarl/\1",
}
_NAMES_A_GROUP = re.compile(
    r"(?:collection|eval)_(.+?)_reward_episode_reward_mean|train_(.+?)_(?:grad_norm_)?loss(?:_.+)?"
)


class Experiment(NamedTuple):
    name: str
    folder: Path
    config: dict[str, Any]
    groups: list[str]
    history: dict[str, Series]
    damage: str
    """A sentence on the lines that couldn't be read, if there are any."""


def find(folder: Path) -> list[Path]:
    """The `scalars` folder of each experiment in or under this one."""
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}.")
    if not (found := sorted(file.parent for file in folder.resolve().rglob(f"{_COUNTER}.csv"))):
        raise UsageError(
            f"There are no CSV logs of BenchMARL's under {folder}. It writes them from the "
            "end of its first iteration, if experiment.loggers has csv."
        )
    return found


def read(scalars: Path) -> Experiment:
    files = {file.stem: _read_points(file) for file in sorted(scalars.glob("*.csv"))}
    if not len(counter := files[_COUNTER][0]):
        raise UsageError(f"{scalars / _COUNTER}.csv is empty.")
    groups, rows = _groups_in(files), counter["iteration"]
    history = {ITERATION: np.array([(at, at) for at in rows], POINT)}
    for name, (points, _) in files.items():
        # The counter is written last, so an iteration without one wasn't finished.
        if len(points := points[np.isin(points["iteration"], rows)]):
            history[_key(name, groups)] = points
    logs = scalars.parent
    damage = _damage({name: lines for name, (_, lines) in files.items()})
    return Experiment(logs.name, logs, _config(logs), groups, history, damage)


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise UsageError(f"{file} is in UTF-16 or another encoding. Save it as UTF-8.") from None


def _read_points(file: Path) -> tuple[Series, list[str]]:
    """The file's points, and the lines that couldn't be read."""
    points: list[tuple[int, float]] = []
    unreadable = []
    for line in _lines(file):
        try:
            [cells] = csv.reader([line.rstrip(", ")], skipinitialspace=True)
            step, value = map(float, cells)
        except (ValueError, csv.Error):
            step = value = -1
        if 0 <= step < 2**32 - 1 and step == int(step):
            points.append((int(step) + 1, value))  # BenchMARL counts from 0
        elif line.strip(", \t"):
            unreadable.append(line)
    if unreadable and not points:
        raise UsageError(
            f"{file} has no line of step,value, and begins with {unreadable[0][:40]!r}. If it is "
            "UTF-16, isn't separated by commas or has decimal commas, save it as UTF-8 CSV with "
            "decimal points."
        )
    return np.array(_in_order(points, file), POINT), unreadable


def _in_order(points: list[tuple[int, float]], file: Path) -> list[tuple[int, float]]:
    """Rows may have been sorted. Steps repeat only after a restore, where the later ones count."""
    if len(dict(points)) == len(points):
        return sorted(points)
    kept: list[tuple[int, float]] = []
    seen = set()
    for step, value in points:
        if kept and step < kept[-1][0] and step not in seen:
            raise UsageError(
                f"{file} has steps that repeat, as they do after a restore, and has been sorted "
                "since. Only its original order tells which of them count."
            )
        seen.add(step)
        while kept and kept[-1][0] >= step:
            kept.pop()
        kept.append((step, value))
    return kept


def _damage(unreadable: dict[str, list[str]]) -> str:
    if not (files := [name for name, lines in unreadable.items() if lines]):
        return ""
    count = formatting.counted(sum(map(len, unreadable.values())), "unreadable line")
    return f"Passed over {count}: {files[0]}.csv has {unreadable[files[0]][0][:40]!r}."


def _groups_in(names: Iterable[str]) -> list[str]:
    matches = filter(None, map(_NAMES_A_GROUP.fullmatch, names))
    return sorted({match[1] or match[2] for match in matches})


def _key(name: str, groups: list[str]) -> str:
    any_group = f"({'|'.join(map(re.escape, groups))})"
    matches = ((re.fullmatch(x.replace("GROUP", any_group), name), key) for x, key in _KEYS.items())
    return next(match.expand(key) for match, key in matches if match)


def _config(logs: Path) -> dict[str, Any]:
    """The config, in marltui's sections. What the folder doesn't say is `unknown` or left out."""
    told: dict[str, Any] = {}
    for file in logs.parent.glob(f"{logs.name}.json"):
        keys = ("environment_name", "task_name", "algorithm_name", "seed")
        names = (name.removeprefix("seed_") for name in marl_eval.names_in(file))
        told |= dict(zip(keys, map(_parsed, names), strict=False))
    for file in logs.glob("texts/hparams0.txt"):
        lines = (line.partition(": ") for line in _lines(file))
        told |= {key: _parsed(text) for key, _, text in lines}

    def values(section: str) -> dict[str, Any]:
        given = told.get(f"{section}_config")
        return {k: x for k, x in given.items() if k[:1] != "_"} if isinstance(given, dict) else {}

    config: dict[str, Any] = {"seed": told.get("seed")}
    for section in ("task", "algorithm", "model", "critic_model"):
        config[section] = values(section) | {"name": str(told.get(f"{section}_name", "unknown"))}
    if family := told.get("environment_name"):
        config["task"]["name"] = f"{family}/{config['task']['name']}"
    return config | {"experiment": values("experiment"), "launcher": {}, "schedule": []}


def _parsed(text: str) -> Any:
    """The value of a `repr`. A class becomes its name, and any other object stays text."""
    text = re.sub(
        r"<class '([\w.]+)'>", r"'\1'", re.sub(r"(?<=torch\.nn\.)modules\.\w+\.", "", text)
    )
    try:
        return _value(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return text


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {str(_value(key)): _value(inner) for key, inner in pairs if key}
    if isinstance(node, ast.List | ast.Tuple):
        return [_value(item) for item in node.elts]
    with suppress(ValueError, TypeError):
        if isinstance(value := ast.literal_eval(node), str | int | float | None):
            return value
    return ast.unparse(node)
