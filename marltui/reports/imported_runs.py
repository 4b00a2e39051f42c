"""A BenchMARL experiment as an ended run, to view and to compare."""

import re
import sys
import time
from contextlib import suppress
from typing import Literal

import numpy as np

from marltui.errors import MarltuiError
from marltui.reports.benchmarl import Experiment
from marltui.runs.control.lifecycle import Ended, Lifecycle
from marltui.runs.history.events import Event
from marltui.runs.history.metrics import ITERATION, MetricReader, MetricWriter
from marltui.runs.history.trend import Trend
from marltui.runs.home import LONGEST_ID, all_or_none, all_runs, make_run_folder
from marltui.runs.run import Run
from marltui.runs.state.identity import identity_in, new_identity
from marltui.runs.state.records import Ending, GroupProgress, Manifest, Progress, State
from marltui.runs.storage.access import restrict

Outcome = Literal["new", "updated", "unchanged"]


def import_run(experiment: Experiment, name: str | None) -> tuple[Run, Outcome]:
    """An experiment that was imported before is brought up to date, unless given another name."""
    source = str(experiment.folder)
    for earlier in all_runs():
        with suppress(MarltuiError, OSError):
            if name in (None, earlier.id) and earlier.manifest().imported_from == source:
                break
    else:
        return _import_anew(experiment, name), "new"
    stored = {key: x.tobytes() for key, x in MetricReader(earlier.metrics_path).read().items()}
    if stored == {key: x.tobytes() for key, x in experiment.history.items()}:
        return earlier, "unchanged"
    _fill(earlier, experiment, earlier.manifest().created)
    return earlier, "updated"


def _import_anew(experiment: Experiment, name: str | None) -> Run:
    # The end of BenchMARL's name is what tells one experiment from another.
    name = name or re.sub(r"[^A-Za-z0-9._-]", "_", experiment.name)[-LONGEST_ID:].lstrip("._-")
    run = make_run_folder(name or None)
    with all_or_none([run]):
        restrict(run.path, experiment.folder)
        _fill(run, experiment, time.time())
    return run


def _fill(run: Run, experiment: Experiment, created: float) -> None:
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
            identity=identity_in(run.path) or new_identity(),
            created=created,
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
    return GroupProgress(
        agents=[f"{group}_*"],
        share_policy_params=bool(experiment.config["experiment"].get("share_policy_params", True)),
        policy_parameters=0,
        last_return=float(returns[-1]) if len(returns) else None,
        return_trend=Trend(returns.tolist()).means,
        switchable=False,
    )
