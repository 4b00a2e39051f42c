"""Runs that train compiled beside runs that don't: their returns in VMAS, and their starts."""

import os
import time
from statistics import fmean, median

from common import describe_machine, scratch_home

import marltui

TASKS, SEEDS, FRAMES = ("navigation", "balance", "simple_spread"), (0, 1, 2), 120_000
COMMON = [
    "algorithm=mappo",
    "tuned=false",
    "model.num_cells=[64,64]",
    "critic_model.num_cells=[64,64]",
    "experiment.threads=1",
    f"experiment.max_n_frames={FRAMES}",
    f"experiment.evaluation_interval={FRAMES}",
    "experiment.evaluation_episodes=500",
]


def trained(task, seed, compiled):
    """An evaluation's envs are never compiled."""
    began = time.monotonic()
    given = [f"task=vmas/{task}", f"seed={seed}", f"experiment.compile_env={compiled}"]
    run = marltui.launch(*COMMON, *given)
    starting = time.monotonic() - began
    run.wait()
    return run.metrics()[-1]["eval_return/agents"], starting


def main():
    print(describe_machine())
    missed = []
    with scratch_home() as home:
        os.environ["MARLTUI_CACHE"] = str(home / ".cache")  # so that the first seed compiles
        for task in TASKS:
            runs = [[trained(task, seed, compiled) for compiled in (False, True)] for seed in SEEDS]
            (plain, usual), (compiled, starts) = (
                zip(*side, strict=True) for side in zip(*runs, strict=True)
            )
            shown = [", ".join(f"{x:.3g}" for x in side) for side in (plain, compiled)]
            print(
                f"{task}: {shown[0]} uncompiled; {shown[1]} compiled. It starts in "
                f"{median(usual):.1f} s; {starts[0]:.1f} s first, then {median(starts[1:]):.1f} s",
                flush=True,
            )
            missed += [task] * (abs(fmean(compiled) - fmean(plain)) > max(plain) - min(plain))
    if missed:
        raise SystemExit(f"Apart by more than the range of the seeds: {', '.join(missed)}")


if __name__ == "__main__":
    main()
