"""How far the default settings get on tasks of many kinds."""

from contextlib import closing
from statistics import fmean

import torch

from benchmarks.support import histories
from benchmarks.support.runner import judged, options, part, sized
from benchmarks.support.stored import finished, remembered
from benchmarks.support.tasks import HELD_OUT, TASKS, TUNING
from benchmarks.support.training import make_trainer
from marltui.config.sections.algorithms import ALGORITHMS
from marltui.learner.data.evaluation import evaluate
from marltui.learner.opponents.actors import RandomPlayer

TUNED = ["mappo", "masac", "matd3", "pqn"]
FRAMES, EPISODES, SHARE_OF_THE_GAP, MOST_LOST = 500_000, 200, 0.7, 0.1
STRETCHES = 10


class Scripted(RandomPlayer):
    def __init__(self, algorithm, policy):
        super().__init__(algorithm)
        self._policy = policy

    def _choose(self, view):
        return {"action": self._policy(self.spec.name, view.observation["observation"])}


def episodes_of(task):
    return sized(20 if "mamujoco" in TASKS[task].overrides[0] else EPISODES, 2)


def played(name, task, player):
    """The team's return under the task's scripted policy, or at random with one kind of action."""
    kind = f"experiment.prefer_continuous_actions={player != 'discrete'}"
    with closing(make_trainer(*TASKS[task].overrides, "algorithm=ippo", kind)) as trainer:
        actors = {
            group: Scripted(x, TASKS[task].yardstick) if player == "scripted" else RandomPlayer(x)
            for group, x in trainer.algorithms.items()
        }
        result = evaluate(trainer.config, actors, 5 * episodes_of(task), 0, torch.device("cpu"))
    return float(f"{result.metrics()['team_return']:.4g}")


def gap_of(task, continuous):
    """From a random policy's return to the yardstick."""
    kind = "continuous" if continuous and TASKS[task].continuous else "discrete"
    if callable(yardstick := TASKS[task].yardstick):
        yardstick = remembered("yardsticks", played, task, "scripted")
    return remembered("yardsticks", played, task, kind), yardstick


@part(TASKS, keeps_runs=True)
def yardsticks(tasks):
    """The team's returns that a task's gap lies between."""
    for task in tasks:
        kinds = [
            x for x in (True, False) if (TASKS[task].continuous if x else TASKS[task].discrete)
        ]
        floors, (yardstick, *_) = zip(*(gap_of(task, x) for x in kinds), strict=True)
        yield {
            "Task": task,
            "Random": "; ".join(f"{x:.3g}" for x in floors),
            "Yardstick": f"{yardstick:.4g}",
            "From": TASKS[task].source,
        }


def returns_of(name, task, algorithm, seed):
    """The final evaluation's, and the training's in its best and its last tenth."""
    given = [f"algorithm={algorithm}", f"seed={seed}", f"experiment.max_n_frames={FRAMES}"]
    run = finished(name, *TASKS[task].overrides, *given, "experiment.evaluation_interval=1e9")
    if task in HELD_OUT and not options.quick:
        histories.keep(task, run, "held-out")
    rows, frames = run.metrics(), run.status()["frames"]
    stretches = [[] for _ in range(STRETCHES)]
    for row in (x for x in rows if "team_return" in x):
        stretches[int((row["frames"] - 1) * STRETCHES // frames)].append(row["team_return"])
    means = [fmean(x) for x in stretches if x] or [0]
    final = run.evaluate(episodes=episodes_of(task))["metrics"]["team_return"]
    found = {"final": final, "best": max(means), "last": means[-1]}
    return {key: float(f"{x:.4g}") for key, x in found.items()}


def table(tasks, n_seeds):
    for task in tasks:
        row = {"Task": task}
        for algorithm in options.algorithms or sized(TUNED, ["mappo"]):
            continuous = ALGORITHMS[algorithm].takes_continuous
            if not (continuous or TASKS[task].discrete):
                continue
            floor, yardstick = gap_of(task, continuous)
            seeds = range(sized(n_seeds, 1))
            runs = [remembered("defaults", returns_of, task, algorithm, seed) for seed in seeds]
            share = (fmean(x["final"] for x in runs) - floor) / (yardstick - floor)
            lost = max(x["best"] - x["last"] for x in runs) / (yardstick - floor)
            row[algorithm] = judged(f"{share:.0%}", share >= SHARE_OF_THE_GAP)
            row[f"{algorithm} lost"] = judged(f"{lost:.0%}", lost <= MOST_LOST)
        yield row


@part(TUNING, keeps_runs=True)
def tuning(tasks):
    """On one seed, the share of the gap that a run closes, and that it loses again."""
    yield from table(tasks, 1)


@part(HELD_OUT, keeps_runs=True)
def held_out(tasks):
    """The same over two seeds, on tasks that no default was chosen by."""
    yield from table(tasks, 2)
