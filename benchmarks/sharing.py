"""What each way of sharing a policy achieves, what a merge keeps, and how DiCo holds a target."""

from itertools import product
from statistics import fmean

from benchmarks.support.runner import mean_return, options, part, sized, trained
from benchmarks.support.stored import finished, remembered
from benchmarks.support.workloads import (
    BASE,
    LEARNERS,
    NO_EVALUATION,
    UNSHARED,
    example,
    small_game,
)

TASKS = {
    "specialise": [*small_game("Specialise"), "experiment.max_n_iters=60"],
    "synchronise": [*small_game("Synchronise"), "experiment.max_n_iters=60"],
    "navigation": ["task=vmas/navigation", "experiment.max_n_frames=150000"],
    "dispersion": ["task=vmas/dispersion", "experiment.max_n_frames=300000"],
}
CHOICES = {
    "shared": [],
    "ids": [],
    "unshared": [UNSHARED],
    "auto": ["experiment.share_policy_params=auto"],
}
ALGORITHMS = ["ippo", "iql", "isac"]


def return_and_size(name, task, algorithm, choice, seed):
    given = [f"algorithm={algorithm}", *TASKS[task], *CHOICES[choice]]
    given.append(f"experiment.observe_agent_id={choice == 'ids'}")
    run = finished(name, NO_EVALUATION, f"seed={seed}", *given)
    [(group, status)], rows = run.status()["groups"].items(), run.metrics()
    value = mean_return(rows[-len(rows) // 5 :], f"return/{group}")
    return [round(value, 3), status["policy_parameters"]]


@part(TASKS, keeps_runs=True)
def choices(tasks):
    """An agent's return over the last fifth of a run, and the policy's parameters."""
    for task, algorithm in product(tasks, options.algorithms or sized(ALGORITHMS, ["ippo"])):
        row = {"Task": task, "Algorithm": algorithm}
        for choice in sized(CHOICES, ["auto"]):
            results = [
                remembered("sharing", return_and_size, task, algorithm, choice, seed)
                for seed in range(sized(3, 1))
            ]
            value, size = map(fmean, zip(*results, strict=True))
            row[choice] = f"{value:.2f} ({size:,.0f})"
        yield row


@part()
def merging():
    """The return of three unshared policies, and of the one that each way of merging makes."""
    run = trained(BASE, "experiment.threads=1", *LEARNERS["ippo"])

    def score():
        return run.evaluate(episodes=sized(200, 2))["groups"]["agents"]["return"]

    yield {"Policy": "unshared", "Return": f"{(before := score()):.3f}", "Kept": ""}
    for merge in sized(("distill", "mean"), ["distill"]):
        run.share("on", merge=merge)
        after = score()
        yield {"Policy": merge, "Return": f"{after:.3f}", "Kept": f"{after / before:.0%}"}
        run.rollback()


def diversity_row(target, rows):
    values = [row["snd/agents"] for row in rows]
    returns = fmean(row["return/agents"] for row in rows[-5:])
    spread = f"{min(values):.3f} to {max(values):.3f}"
    return {"Target": target, "SND": spread, "Return": f"{returns:.2f}"}


@part()
def diversity():
    """The diversity that DiCo holds at each target, and after a live change of target."""
    for target in sized((0.1, 0.6, 0.3), [0.3]):
        given = [f"model.desired_snd={target}", "experiment.max_n_iters=12"]
        run = trained(*example("diversity", *given))
        yield diversity_row(target, run.metrics())
    run.resume("experiment.max_n_iters=16")
    changed = run.set("model.desired_snd=0.6")["iteration"]
    run.wait()
    yield diversity_row("0.3, then 0.6", run.metrics()[changed:])
