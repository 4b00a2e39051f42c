"""A search beside a full grid, and population-based training beside the grid's best setting."""

import argparse
from itertools import product
from statistics import fmean, median

import stored
from common import marltui as command

TASKS = ("navigation", "balance")
FRAMES, TRIALS, POPULATION = 90_000, 20, 4
GRID = {
    "experiment.lr": (1e-4, 3e-4, 1e-3, 3e-3, 1e-2),
    "algorithm.entropy_coef": (1e-4, 3e-3, 1e-1),
    "experiment.gamma": (0.8, 0.9, 0.99),
}
RANGES = [
    "experiment.lr=tag(log,interval(1e-4,1e-2))",
    "algorithm.entropy_coef=tag(log,interval(1e-4,1e-1))",
    "experiment.gamma=interval(0.8,0.99)",
]
FRESH_SEEDS = (1000, 1001, 1002)
CONFIRMING = FRAMES * len(FRESH_SEEDS)
GRIDS_FRAMES = FRAMES * len([*product(*GRID.values())]) + CONFIRMING
# A third of the grid's, less the confirming runs and what a trial adds while it is being stopped.
BUDGET = GRIDS_FRAMES // 3 - CONFIRMING - 15_000


def common(task):
    given = ["experiment.evaluation=false", "experiment.threads=1", "launcher.max_parallel=1"]
    return [f"task=vmas/{task}", f"experiment.max_n_frames={FRAMES}", *given]


def score(key):
    """As a search scores: the mean over the last tenth of the frames."""
    task, seed, *values = key.split("_")
    given = (f"{name}={value}" for name, value in zip(GRID, values, strict=True))
    rows = stored.finished(key, *common(task), f"seed={seed}", *given).metrics()
    last = (row for row in rows if row["frames"] > 0.9 * FRAMES and "team_return" in row)
    return round(fmean(row["team_return"] for row in last), 3)


def grids_best(task):
    """Its best on one seed, scored again on the fresh seeds that confirm a search's."""

    def on(seed, values):
        return stored.remembered("grid", "_".join(map(str, (task, seed, *values))), score)

    best = max(product(*GRID.values()), key=lambda values: on(0, values))
    return best, fmean(on(seed, best) for seed in FRESH_SEEDS)


def searched(key):
    task, method, repeat = key.split(".")
    trials = POPULATION if method == "pbt" else TRIALS
    options = ["--method", method, "--trials", trials, "--confirm", 1, "--frames", BUDGET]
    options += ["--name", key, "--wait"]
    found = command("search", *common(task), f"seed={100 * int(repeat)}", *RANGES, *options)
    frames = sum(each["frames"] for each in found["trials"]) + CONFIRMING
    return {"score": round(found["best"]["score"], 3), "frames": frames}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    for task in parser.parse_args().tasks:
        best, confirmed = grids_best(task)
        print(f"{task}, grid: {confirmed:.3g} with {best}, in {GRIDS_FRAMES:,} frames", flush=True)
        for method, repeats in (("tpe", 3), ("pbt", 1)):
            keys = (f"{task}.{method}.{repeat}" for repeat in range(repeats))
            found = [stored.remembered("search", key, searched) for key in keys]
            scores, frames = [x["score"] for x in found], median(x["frames"] for x in found)
            print(f"  {method}: {scores}, in {frames / GRIDS_FRAMES:.1%} of those", flush=True)


if __name__ == "__main__":
    main()
