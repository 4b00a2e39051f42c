"""How soon each side's own defaults learn, and what marltui's make of other tasks."""

import argparse
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from common import describe_machine, scratch_home
from common import marltui as command
from peer_side import DEFAULT_FOLDER, install_peer, peer_rows

import marltui

GOOD_RETURN = 0.8
MOST_FRAMES = 300_000
NAVIGATION = ["algorithm=mappo", "task=vmas/navigation"]
# None of these was used to choose the defaults, but for PPO's value scale on the simple_ tasks.
HELD_OUT = [
    ("mappo", "vmas/simple_tag"),
    ("mappo", "vmas/transport"),
    ("ippo", "vmas/sampling"),
    ("mappo", "vmas/simple_spread"),
    ("maddpg", "vmas/simple_spread"),
    ("masac", "vmas/sampling"),
    ("vdn", "vmas/simple_spread"),
]


def mean_return(rows):
    """Over the rows' episodes. One iteration may hold only the good ones, which end early."""
    ended = [row for row in rows if "episodes" in row]
    key = next(key for key in ended[0] if key.startswith("return/"))
    return sum(row[key] * row["episodes"] for row in ended) / sum(row["episodes"] for row in ended)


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
        if mean_return(run.metrics()[iteration - 2 : iteration]) >= GOOD_RETURN:
            seconds = time.monotonic() - began
    run.wait()
    return seconds, mean_return(run.metrics()[-10:])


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


def held_out(arguments):
    for algorithm, task in HELD_OUT:
        given = [f"algorithm={algorithm}", f"task={task}", "experiment.threads=1"]
        run = marltui.launch(*given, f"experiment.max_n_frames={arguments.frames}")
        run.wait()
        rows = run.metrics()
        findings = command("doctor", run.id)["findings"]
        alarms = [each["rule"] for each in findings if each["severity"] != "info"]
        first, last = mean_return(rows[:4]), mean_return(rows[-4:])
        change = f"{first:.2f} to {last:.2f} in {rows[-1]['time']:.0f} s"
        print(f"{algorithm}, {task}: {change}", *alarms, sep="; ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["race", "held-out"])
    parser.add_argument("--peer", type=Path, default=DEFAULT_FOLDER)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--frames", type=int, default=100_000)
    arguments = parser.parse_args()
    print(describe_machine())
    with scratch_home():
        (race if arguments.part == "race" else held_out)(arguments)


if __name__ == "__main__":
    main()
