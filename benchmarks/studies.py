"""Whether `try` gives the right verdicts, and what `search` finds beside a full grid."""

from collections import Counter
from itertools import product
from statistics import fmean, median

from benchmarks.support.runner import command, part, shrunk, sized
from benchmarks.support.stored import finished, remembered
from benchmarks.support.workloads import NO_EVALUATION, UNSHARED, small_game

# Each has its number of trials, its run's settings, and the change that is tried. One more sample
# in a minibatch only deals the batch out differently.
TRIALS = {
    "noise": (40, ["task.kwargs.roles=1"], f"experiment.on_policy_minibatch_size={sized(151, 5)}"),
    "needed": (10, ["experiment.observe_agent_id=false"], UNSHARED),
}


def verdict(name, case, seed):
    _, given, change = TRIALS[case]
    given = [*small_game("HiddenRoles"), *given, f"seed={seed}", "experiment.max_n_iters=2"]
    length = sized(["--iterations", 6], ["--iterations", 2, "--seeds", 2])
    return command("try", finished(name, *given).id, change, *length)["verdict"]


@part(TRIALS, keeps_runs=True)
def trials(cases):
    """The verdicts on a change that only changes the noise, and on one that is needed."""
    for case in cases:
        seeds = range(sized(TRIALS[case][0], 1))
        verdicts = Counter(remembered("trials", verdict, case, seed) for seed in seeds)
        yield {"Change": case, "Verdicts": ", ".join(f"{n} {x}" for x, n in verdicts.items())}


GRID = {
    "experiment.lr": (1e-4, 3e-4, 1e-3, 3e-3, 1e-2),
    "algorithm.entropy_coef": (1e-4, 3e-3, 1e-1),
    "experiment.gamma": (0.8, 0.9, 0.99),
}
POINTS = list(product(*GRID.values()))
RANGES = [
    "experiment.lr=tag(log,interval(1e-4,1e-2))",
    "algorithm.entropy_coef=tag(log,interval(1e-4,1e-1))",
    "experiment.gamma=interval(0.8,0.99)",
]
METHODS = {"tpe": (20, 3), "pbt": (4, 1)}
"""Each method's trials, and how often it searches."""
FRAMES, FRESH_SEEDS = 90_000, (1000, 1001, 1002)
CONFIRMING = FRAMES * len(FRESH_SEEDS)
GRIDS_FRAMES = FRAMES * len(POINTS) + CONFIRMING
# A third of the grid's, less the confirming runs and what a trial adds while it is being stopped.
BUDGET = GRIDS_FRAMES // 3 - CONFIRMING - 15_000


def common(task):
    given = [NO_EVALUATION, "experiment.threads=1", "launcher.max_parallel=1"]
    return [f"task=vmas/{task}", f"experiment.max_n_frames={FRAMES}", *given]


def grid_score(name, task, seed, *point):
    """The mean of the iterations in the last tenth of the frames."""
    given = (f"{key}={value}" for key, value in zip(GRID, point, strict=True))
    rows = finished(name, *common(task), f"seed={seed}", *given).metrics()
    last = (row for row in rows if row["frames"] > 0.9 * rows[-1]["frames"])
    return round(fmean(row["team_return"] for row in last if "team_return" in row), 3)


def grids_best(task):
    """The best point on one seed, scored again on the fresh seeds that confirm a search's."""

    def score(seed, point):
        return remembered("grid", grid_score, task, seed, *point)

    best = max(sized(POINTS, POINTS[:1]), key=lambda point: score(0, point))
    return fmean(score(seed, best) for seed in sized(FRESH_SEEDS, [0]))


def searched(name, task, method, repeat):
    given = [*common(task), f"seed={100 * repeat}", *RANGES, *shrunk(iterations=4)]
    limits = ["--trials", sized(METHODS[method][0], 1), "--confirm", 1, "--frames", BUDGET]
    found = command("search", *given, "--method", method, *limits, "--name", name, "--wait")
    frames = sum(each["frames"] for each in found["trials"]) + CONFIRMING
    return {"score": round(found["best"]["score"], 3), "frames": frames}


@part(["navigation", "balance"], keeps_runs=True)
def search(tasks):
    """The return of each method's winner, on three fresh seeds."""
    for task in tasks:
        best = f"{grids_best(task):.3g}"
        yield {"Task": task, "Method": "grid", "Frames": f"{GRIDS_FRAMES:,}", "Return": best}
        for method, (_, repeats) in sized(METHODS, {"tpe": (1, 1)}).items():
            found = [remembered("search", searched, task, method, n) for n in range(repeats)]
            frames = f"{median(each['frames'] for each in found):,}"
            scores = ", ".join(f"{each['score']:.3g}" for each in found)
            yield {"Task": task, "Method": method, "Frames": frames, "Return": scores}
