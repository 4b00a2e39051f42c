"""The same noisy histories as marltui's runs and as offline W&B runs.

`python dashboard_data.py FOLDER ITERATIONS [live]`, run where wandb is, writes the latter.
"""

import random
import sys
import time

from marltui.runs.lifecycle import (
    Ended,
    Lifecycle,
    Training,
)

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
"""Every metric ends on it, so a viewer that shows it has read to the end. It is within their
range, or the charts would be flat and cheap to draw."""
SECONDS_AN_ITERATION = 1.0


def row(iteration):
    return {key: iteration**0.3 + random.gauss(0, 1) for key in KEYS}


def write_run(name, iterations):
    """Returns a function that adds an iteration, as a learner on another host would."""
    import numpy as np

    from marltui.config.compose import compose
    from marltui.runs import records
    from marltui.runs.home import make_run_folder
    from marltui.runs.metrics import ITERATION, POINT, MetricWriter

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
        writer.append(iteration, row(iteration))
        report(iteration)

    report(iterations, records.Ending(state=records.State.FINISHED))
    about = {"task": "vmas/simple_tag", "algorithm": "mappo", "working_directory": "."}
    run.write_manifest(
        records.Manifest(format_version=1, created=time.time(), command_line=[], **about)
    )
    return advance


def write_wandb_run(folder, iterations, live=None):
    import wandb

    with wandb.init(
        dir=folder, mode="offline", settings=wandb.Settings(silent=True, disable_git=True)
    ) as run:
        for iteration in range(1, int(iterations)):
            run.log(row(iteration))
        run.log(dict.fromkeys(KEYS, LAST_VALUE))
        print("written", flush=True)
        while live:
            time.sleep(SECONDS_AN_ITERATION)
            run.log(row(run.step))


if __name__ == "__main__":
    write_wandb_run(*sys.argv[1:])
