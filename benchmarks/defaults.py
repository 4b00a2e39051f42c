"""How soon each side's own defaults learn, and how far each algorithm's get on six tasks."""

import argparse
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import stored
from common import describe_machine, scratch_home
from peer_side import DEFAULT_FOLDER, install_peer, peer_rows

import marltui
from marltui.config.algorithms import ALGORITHMS

OWN, GOOD_RETURN = "return/agents", 0.8
MOST_FRAMES = 300_000
NAVIGATION = ["algorithm=mappo", "task=vmas/navigation"]
# These were named before any default was tuned, and the second three are never tuned on.
TASKS = {
    "balance": ["task=vmas/balance"],
    "foraging": ["task=lbf/foraging"],
    "spread": ["task=pettingzoo/simple_spread", "task.max_cycles=25"],
    "flocking": ["task=vmas/flocking"],
    "foraging-10x10": ["task=lbf/foraging", "task.id=Foraging-10x10-3p-3f-v3"],
    "reference": ["task=pettingzoo/simple_reference", "task.max_cycles=25"],
}
OTHER_TASKS = {name: [f"task=vmas/{name}"] for name in ("navigation", "dispersion")}
SHARE_OF_THE_GAP = 0.7
AT_RANDOM = [
    "algorithm=iddpg",
    "experiment.off_policy_init_random_frames=1e9",
    "experiment.off_policy_n_optimizer_steps=1",
    "experiment.max_n_frames=30000",
]


def our_race(seed):
    """Seconds until two iterations, which are a whole episode, average a good return."""
    began, seconds = time.monotonic(), float("inf")
    run = marltui.launch(
        *NAVIGATION,
        f"seed={seed}",
        "experiment.threads=1",
        f"experiment.max_n_frames={MOST_FRAMES}",
    )
    iteration = 1
    while seconds == float("inf") and run.status()["state"] != "finished":
        run.wait(iteration=(iteration := iteration + 1))
        if stored.mean_return(run.metrics()[iteration - 2 : iteration], OWN) >= GOOD_RETURN:
            seconds = time.monotonic() - began
    run.wait()
    return seconds, stored.mean_return(run.metrics()[-10:], OWN)


def peer_race(python, seed):
    began = time.monotonic()
    given = [*NAVIGATION, f"seed={seed}", f"experiment.max_n_frames={MOST_FRAMES}"]
    with closing(peer_rows(python, 1, given)) as rows:
        good = any(row["return"] >= GOOD_RETURN for row in rows)
        return time.monotonic() - began if good else float("inf")


def race(arguments):
    python, theirs, ours = install_peer(arguments.peer), [], []
    for seed in arguments.seeds:
        theirs.append(peer_race(python, seed))
        seconds, final = our_race(seed)
        ours.append(seconds)
        print(
            f"seed {seed}: BenchMARL {theirs[-1]:.0f} s; marltui {seconds:.1f} s, and {final:.2f} "
            f"after {MOST_FRAMES} frames",
            flush=True,
        )
    print(f"{median(theirs) / median(ours):.1f}× sooner, by the medians")


def final_return(task, algorithm):
    """The team's, over the last tenth of the run's episodes. `random` never learns."""
    if (key := f"{task}.{algorithm}") not in stored.read("defaults"):
        given = [f"algorithm={algorithm}", f"experiment.max_n_frames={MOST_FRAMES}"]
        given = AT_RANDOM if algorithm == "random" else given
        given = [*(TASKS | OTHER_TASKS)[task], "experiment.evaluation=false", *given]
        rows = stored.finished(key, *given).metrics()
        counted = rows if algorithm == "random" else rows[-len(rows) // 10 :]
        stored.store("defaults", key, float(f"{stored.mean_return(counted):.4g}"))
    return stored.read("defaults")[key]


def table(arguments):
    """How much of the gap from a random policy to the best of them each algorithm closes."""
    missed = []
    for name in arguments.tasks:
        floor = final_return(name, "random")
        returns = {algorithm: final_return(name, algorithm) for algorithm in arguments.algorithms}
        print(f"{name}: random {floor:.3g}")
        for algorithm, value in returns.items():
            share = (value - floor) / (max(returns.values()) - floor)
            print(f"  {algorithm}: {value:.3g}, {share:.0%}", flush=True)
            missed += [f"{algorithm} on {name}"] * (share < SHARE_OF_THE_GAP)
    if missed:
        raise SystemExit(f"Under {SHARE_OF_THE_GAP:.0%} of the gap: {', '.join(missed)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["race", "table"])
    parser.add_argument("--peer", type=Path, default=DEFAULT_FOLDER)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--algorithms", nargs="+", choices=ALGORITHMS, default=list(ALGORITHMS))
    arguments = parser.parse_args()
    print(describe_machine())
    if arguments.part == "table":
        return table(arguments)
    with scratch_home():
        return race(arguments)


if __name__ == "__main__":
    main()
