"""A BenchMARL experiment as an ended run, to view and to compare."""

import re
import shutil
import sys
import time
from contextlib import suppress

import numpy as np

from marltui.errors import MarltuiError
from marltui.reports.benchmarl import Experiment
from marltui.runs.events import Event
from marltui.runs.home import home, make_run_folder
from marltui.runs.lifecycle import (
    Ended,
    Lifecycle,
)
from marltui.runs.metrics import ITERATION, MetricWriter
from marltui.runs.records import FORMAT_VERSION, Ending, GroupProgress, Manifest, Progress, State
from marltui.runs.run import Run

TREND_POINTS = 20
LONGEST_ID = 64


def import_run(experiment: Experiment, name: str | None) -> tuple[Run, bool]:
    """Also returns whether it is new. One that is imported already is left as it is."""
    # Of BenchMARL's name, it is the end that tells one experiment from another.
    name = name or re.sub(r"[^A-Za-z0-9._-]", "_", experiment.name)[-LONGEST_ID:].lstrip("._-")
    with suppress(MarltuiError, OSError):
        if (earlier := Run(home() / name)).manifest().imported_from == str(experiment.folder):
            return earlier, False
    run = make_run_folder(name or None)
    try:
        _fill(run, experiment)
    except BaseException:
        shutil.rmtree(run.path, ignore_errors=True)
        raise
    return run, True


def _fill(run: Run, experiment: Experiment) -> None:
    config, history = experiment.config, experiment.history
    iteration = int(history[ITERATION]["iteration"][-1])
    frames = int(np.nan_to_num(history["frames"]["value"][-1], posinf=0, neginf=0))
    reached = {"max_n_iters": iteration, "max_n_frames": frames}
    finished = any(
        isinstance(limit := config["experiment"].get(key), int | float) and count >= limit
        for key, count in reached.items()
    )
    run.mailbox.create()
    run.log_path.touch()
    run.write_config(config)
    run.write_launch_config(config)
    MetricWriter(run.metrics_path).adopt(history)
    run.write_progress(
        Progress(
            iteration=iteration,
            total_iterations=iteration if finished else None,
            frames=frames,
            groups={group: _progress_of(group, experiment) for group in experiment.groups},
        )
    )
    ending = Ending(state=State.FINISHED if finished else State.STOPPED)
    run.write_lifecycle(Lifecycle(Ended(ending), attempt=0))
    message = f"Imported from {experiment.folder}. {experiment.damage}".strip()
    run.events.append(Event(iteration=iteration, kind="notice", message=message))
    run.write_manifest(  # last, since it is what makes the folder a run
        Manifest(
            format_version=FORMAT_VERSION,
            created=time.time(),
            task=config["task"]["name"],
            algorithm=config["algorithm"]["name"],
            command_line=sys.argv[1:],
            working_directory=str(experiment.folder),
            imported_from=str(experiment.folder),
        )
    )


def _progress_of(group: str, experiment: Experiment) -> GroupProgress:
    """The logs name no agents, and count no parameters."""
    points = experiment.history.get(f"return/{group}")
    returns = np.empty(0) if points is None else points["value"][np.isfinite(points["value"])]
    stretches = filter(len, np.array_split(returns, TREND_POINTS))
    return GroupProgress(
        agents=[f"{group}_*"],
        share_policy_params=bool(experiment.config["experiment"].get("share_policy_params", True)),
        policy_parameters=0,
        last_return=float(returns[-1]) if len(returns) else None,
        return_trend=[float(stretch.mean()) for stretch in stretches],
        switchable=False,
    )
