"""What each fast path gains: an iteration's processor time without it, over that with it."""

import argparse
import multiprocessing
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from unittest.mock import patch

from common import describe_machine
from speed import WORKLOADS

from marltui.config.compose import compose
from marltui.learner.acceleration import install
from marltui.learner.machine import choose_machine, configure_torch
from marltui.learner.trainer import Trainer
from marltui.supervisor.attempt import TUNABLES

# As a user's own algorithm runs, over many updates.
WORKLOADS["uncaptured"] = [
    *WORKLOADS["W2"],
    "experiment.capture=false",
    "experiment.on_policy_n_minibatch_iters=45",
]
SHORTER = {
    "W1": ["experiment.on_policy_n_minibatch_iters=5"],
    "W2": ["experiment.on_policy_n_minibatch_iters=3"],
    "orchard": [
        "experiment.share_policy_params=true",
        "experiment.on_policy_collected_frames_per_batch=20",
        "experiment.on_policy_minibatch_size=20",
    ],
}
# Each with the overrides and the replacements in `install` that switch it off, and its workloads.
WARM_UP = 3
"""Iterations. The audit takes every step at first."""
PATHS = {
    "kernel": (["experiment.compile_env=false"], {}, ["W6"]),
    "tape": (["experiment.capture=false"], {}, ["W4", "W6"]),
    "dense": (
        [],
        {"FastMlp": install.nn.Sequential, "FastTanh": install.nn.Tanh},
        ["W2", "W4", "W6"],
    ),
    "onednn": (["experiment.kernels=blas"], {}, ["W2"]),
    "gru": ([], {"FastGru": install.GruCell}, ["W5"]),
    "spectra": ([], {"suits_spectra": lambda _: False}, ["orchard"]),
    "malloc": ([], {}, ["uncaptured"]),
}
ROUNDS = 3


def serve(pipe, workload, path, is_on):
    overrides, replacements, _ = ([], {}, []) if is_on else PATHS[path]
    common = ["experiment.evaluation=false", "experiment.threads=1", "experiment.precision=fp32"]
    common += ["experiment.kernels=onednn"] * (path == "onednn" and is_on)
    own = [*WORKLOADS[workload], *SHORTER.get(workload, [])]
    given = {each.partition("=")[0]: each for each in [*own, *common, *overrides]}
    config = compose(["experiment=base_experiment", *given.values()])
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(patch.object(install, name, replacement))
        configure_torch(machine := choose_machine(config))
        trainer = Trainer(config, machine, Path(tempfile.gettempdir()))
    while pipe.recv():
        row = trainer.iterate(lambda: None, time.process_time)
        pipe.send((config.frames_per_iteration / row["fps"], row["memory/rss_peak"]))


def gain(workload, path):
    """A process for each side, since malloc's settings are a process's. They take turns."""
    context, pipes = multiprocessing.get_context("spawn"), []
    for is_on in (False, True):
        pipe, far_end = context.Pipe()
        with patch.dict(os.environ, GLIBC_TUNABLES=TUNABLES if is_on or path != "malloc" else ""):
            context.Process(target=serve, args=(far_end, workload, path, is_on)).start()
        far_end.close()
        pipes.append(pipe)
    rounds = [[pipe.send(True) or pipe.recv() for pipe in pipes] for _ in range(WARM_UP + ROUNDS)]
    for pipe in pipes:
        pipe.send(False)
    ratio = median(off[0] / on[0] for off, on in rounds[WARM_UP:])
    peaks = " and ".join(f"{peak / 2**20:.0f}" for _, peak in rounds[-1])
    return f"{ratio:.2f}×; {peaks} MiB without and with"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", default=list(PATHS), help=", ".join(PATHS))
    parser.add_argument("--on", nargs="+", help="other workloads")
    arguments = parser.parse_args()
    print(describe_machine())
    for path in arguments.paths:
        for workload in arguments.on or PATHS[path][2]:
            print(f"{path}, {workload}: {gain(workload, path)}", flush=True)


if __name__ == "__main__":
    main()
