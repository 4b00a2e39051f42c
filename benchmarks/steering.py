"""What a merge keeps, how well DiCo holds its target, and how soon a change applies."""

import argparse
from pathlib import Path
from statistics import fmean, median

from common import describe_machine, scratch_home
from learning import COMMON, ROWS

import marltui

DIVERSITY = Path(__file__).parents[1] / "examples" / "diversity.yaml"
EPISODES = 200


def merging():
    run = marltui.launch(
        "experiment=base_experiment", "experiment.threads=1", *COMMON, *ROWS["ippo"]
    )
    run.wait()
    before = run.evaluate(episodes=EPISODES)["groups"]["agents"]["return"]
    print(f"unshared: {before:.3f}")
    for merge in ("distill", "mean"):
        run.share("on", merge=merge)
        after = run.evaluate(episodes=EPISODES)["groups"]["agents"]["return"]
        print(f"{merge}: {after:.3f}, {after / before:.0%} of that", flush=True)
        run.rollback()


def diversity():
    def report(label, rows):
        values = [row["snd/agents"] for row in rows]
        returns = fmean(row["return/agents"] for row in rows[-5:])
        spread = f"{fmean(values):.3f} ({min(values):.3f} to {max(values):.3f})"
        print(f"{label}: SND {spread}, return {returns:.2f}", flush=True)

    for target in (0.1, 0.6, 0.3):
        overrides = [f"model.desired_snd={target}", "experiment.max_n_iters=12"]
        run = marltui.launch(*overrides, config=DIVERSITY)
        run.wait()
        report(f"target {target}", run.metrics())
    run.resume("experiment.max_n_iters=16")
    changed = run.set("model.desired_snd=0.6")["iteration"]
    run.wait()
    report("0.3, then 0.6 live", run.metrics()[changed:])


def latency():
    run, seconds = marltui.launch(), {"share": [], "set": []}
    run.wait(iteration=2)
    run.pause()
    for number in range(5):
        for name in seconds:
            run.checkpoint()  # leaves the learner holding at the end of an iteration
            began = run.events()[-1]["time"]
            answer = run.share("off") if name == "share" else run.set(f"experiment.lr={number}e-4")
            seconds[name].append(answer["time"] - began)
        run.rollback(run.status()["checkpoints"][0]["id"])
    run.kill()
    for name, times in seconds.items():
        print(f"{name}: median {median(times):.2f} s, slowest {max(times):.2f} s", flush=True)


PARTS = {"merging": merging, "diversity": diversity, "latency": latency}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    print(describe_machine())
    with scratch_home():
        for part in parser.parse_args().parts:
            PARTS[part]()
