"""Run folders with long, noisy histories, written without training."""

import random
import time

import numpy as np

from marltui.config.composing.compose import compose
from marltui.runs.control.lifecycle import Ended, Lifecycle, Training
from marltui.runs.history.metrics import ITERATION, POINT, MetricWriter
from marltui.runs.home import make_run_folder
from marltui.runs.state import records
from marltui.runs.state.identity import new_identity

GROUPS = {"red": [f"red_{n}" for n in range(4)], "blue": [f"blue_{n}" for n in range(4)]}
KEYS = [
    key
    for group, agents in GROUPS.items()
    for key in (
        *(f"{kind}/{group}" for kind in ("return", "eval_return", "grad_norm", "snd")),
        *(f"{kind}/{group}/{agent}" for kind in ("return", "eval_return") for agent in agents),
        *(f"loss/{group}/{term}" for term in ("objective", "critic", "entropy", "alpha")),
        *(
            f"{kind}/{group}/{m}"
            for kind in ("grad_norm", "update_ratio")
            for m in ("policy", "critic")
        ),
    )
]
LAST_VALUE = 7.77
"""Every metric ends on this value, so a viewer that shows it has read to the end. It is within
their range, or the charts would be flat and cheap to draw."""


def write_run(name, iterations):
    """Returns a function that adds an iteration, as a learner on another host would."""
    run, random_values = make_run_folder(name), np.random.default_rng(0)
    history = {key: np.zeros(iterations, POINT) for key in (ITERATION, *KEYS)}
    for key, points in history.items():
        points["iteration"] = points["value"] = np.arange(1, iterations + 1)
        if key != ITERATION:
            points["value"] = points["value"] ** 0.3 + random_values.normal(size=iterations)
            points["value"][-1] = LAST_VALUE
    writer = MetricWriter(run.metrics_path)
    writer.adopt(history)
    run.mailbox.create()
    run.write_config(compose().plain())

    def report(iteration, ending=None):
        groups = {
            group: records.GroupProgress(
                agents=agents,
                share_policy_params=True,
                policy_parameters=70_000,
                last_return=random.random(),
                return_trend=[random.random() for _ in range(24)],
            )
            for group, agents in GROUPS.items()
        }
        run.write_progress(
            records.Progress(attempt=1, ready=True, iteration=iteration, groups=groups)
        )
        run.write_lifecycle(Lifecycle(Ended(ending) if ending else Training(), host="node"))

    def advance():
        iteration = run.progress().iteration + 1
        writer.append(iteration, {key: iteration**0.3 + random.gauss(0, 1) for key in KEYS})
        report(iteration)

    report(iterations, records.Ending(state=records.State.FINISHED))
    about = {"task": "vmas/simple_tag", "algorithm": "mappo", "working_directory": "."}
    run.write_manifest(
        records.Manifest(identity=new_identity(), created=time.time(), command_line=[], **about)
    )
    return advance
