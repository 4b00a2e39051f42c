"""The JSON that marl-eval reads, in the layout that BenchMARL gives it."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from marltui.config.schema import Config
from marltui.runs.storage.files import write_whole

FILE = "marl-eval.json"

Returns = Mapping[str, list[float]]
"""From each group to its return in each episode of an evaluation."""


def write(path: Path, config: Config, evaluations: Mapping[int, Returns]) -> None:
    """`evaluations` maps the frames of each evaluation to its returns."""
    steps: dict[str, Any] = {}
    best: dict[str, float] = {}
    for number, (frames, returns) in enumerate(sorted(evaluations.items()), 1):
        metrics = {f"{group}_return": episodes for group, episodes in returns.items()}
        metrics["return"] = [fmean(episode) for episode in zip(*returns.values(), strict=True)]
        steps[f"step_{number}"] = {"step_count": frames, **metrics}
        best = {name: max(fmean(x), best.get(name, -math.inf)) for name, x in metrics.items()}
    run = steps | {"absolute_metrics": {name: [mean] for name, mean in best.items()}}
    family = config.task.name.partition("/")[0]
    task = config.task.title.removeprefix(f"{family}/")
    nested = {family: {task: {config.algorithm.label: {f"seed_{config.seed}": run}}}}
    write_whole(path, json.dumps(nested))


def read(path: Path) -> dict[int, Returns]:
    """The evaluations in a file that `write` wrote. There are none in any other."""
    try:
        _, run = _unwrapped(json.loads(path.read_bytes()))
        return {
            step["step_count"]: {
                name.removesuffix("_return"): list(map(float, episodes))
                for name, episodes in step.items()
                if name.endswith("_return")
            }
            for step in run.values()
            if "step_count" in step
        }
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def names_in(path: Path) -> list[str]:
    """The environment, task, algorithm and `seed_N` of a file with one run, or else nothing."""
    try:
        return _unwrapped(json.loads(path.read_bytes()))[0]
    except (OSError, ValueError, AttributeError, RecursionError):
        return []


def _unwrapped(nested: Any) -> tuple[list[str], Any]:
    names = []
    for _ in ("environment", "task", "algorithm", "seed"):
        [(name, nested)] = nested.items()
        names.append(name)
    return names, nested
