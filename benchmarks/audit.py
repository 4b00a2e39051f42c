"""What the audit costs: its share of a run's time, and W6 beside another checkout of marltui."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median
from unittest.mock import patch

from common import describe_machine, scratch_home
from speed import WORKLOADS

from marltui.config.compose import compose
from marltui.learner.envs.compiled.audit import Audit
from marltui.learner.envs.compiled.env import CompiledVmasEnvs
from marltui.learner.machine import choose_machine, configure_torch
from marltui.learner.trainer import Trainer

W6 = ["experiment=base_experiment", "experiment.evaluation=false", *WORKLOADS["W6"]]
RUNS = {
    "W6": W6,
    "W6, learning to end early": [*W6, "experiment.lr=1e-3"],
    "the default run": [],
    "balance": ["task=vmas/balance"],
    "simple_spread": ["task=vmas/simple_spread"],
}
OPENING = 10
MOST_SHARE, MOST_SLOWER = 0.10, 1.15


def share(name, iterations):
    """Handing the state to VMAS counts too, though a batch's end needs that anyway."""
    config, spent = compose([*RUNS[name], "experiment.threads=1"]), [0.0]

    def timed(owner, method):
        def call(*arguments, original=getattr(owner, method)):  # noqa: B008
            began = time.monotonic()
            result = original(*arguments)
            spent[-1] += time.monotonic() - began
            return result

        return patch.object(owner, method, call)

    configure_torch(machine := choose_machine(config))
    trainer, times = Trainer(config, machine, Path(tempfile.gettempdir())), []
    with timed(Audit, "step"), timed(Audit, "reset"), timed(CompiledVmasEnvs, "_update_simulator"):
        for _ in range(iterations):
            times.append(trainer.iterate(lambda: None, time.monotonic)["time"])
            spent.append(0.0)
    part = sum(spent[OPENING:]) / (times[-1] - times[OPENING - 1])
    steps = iterations * config.steps_per_iteration
    print(
        f"{name}: {sum(spent[:OPENING]):.1f} s in the first {OPENING} iterations, then {part:.1%}; "
        f"{trainer.simulator.audited_steps} of {steps} steps",
        flush=True,
    )
    return part <= MOST_SHARE


def seconds_an_iteration(checkout, overrides):
    """The mean after the opening, since a median would leave out the audits of whole episodes."""
    command, own = [sys.executable, "-m", "marltui"], os.environ | {"PYTHONPATH": str(checkout)}
    for words in (["launch", "--wait", *overrides], ["metrics", "last", "--json"]):
        done = subprocess.run([*command, *words], env=own, cwd=checkout, capture_output=True)
    rows = json.loads(done.stdout)
    return (rows[-1]["time"] - rows[OPENING - 1]["time"]) / (len(rows) - OPENING)


def beside(other, name, iterations, rounds):
    given = [*RUNS[name], "experiment.threads=1", f"experiment.max_n_iters={iterations}"]
    given += ["experiment.loggers=[]", "experiment.create_json=false", "experiment.render=false"]
    sides = other, Path(__file__).parents[1]
    pairs = [[seconds_an_iteration(side, given) for side in sides] for _ in range(rounds)]
    theirs, ours = map(fmean, zip(*pairs, strict=True))
    ratios = [after / before for before, after in pairs]
    each = ", ".join(f"{x:.2f}" for x in ratios)
    print(f"{name}: {ours:.3f} s beside {theirs:.3f} s; {median(ratios):.2f}× ({each})", flush=True)
    return median(ratios) <= MOST_SLOWER


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="time W6 there and here")
    parser.add_argument("--iterations", type=int, default=110)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(describe_machine())
    if arguments.beside is None:
        met = [share(name, arguments.iterations) for name in RUNS]
    else:
        with scratch_home():
            other, counts = arguments.beside.absolute(), (arguments.iterations, arguments.rounds)
            met = [beside(other, name, *counts) for name in RUNS if name.startswith("W6")]
    raise SystemExit(None if all(met) else "A target was missed.")


if __name__ == "__main__":
    main()
