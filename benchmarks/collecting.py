"""Collecting from Python simulators, beside the time inside them; and two workers beside one."""

import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from unittest.mock import patch

from common import describe_machine

from marltui.config.compose import compose
from marltui.learner.machine import choose_machine, configure_torch
from marltui.learner.trainer import Trainer

TASKS = {"LBF": "lbf/foraging", "RWARE": "rware/warehouse", "MPE": "pettingzoo/simple_spread"}
COMMON = [
    "algorithm=ippo",
    "model.num_cells=[64,64]",
    "experiment.prefer_continuous_actions=false",
    "experiment.train_device=cpu",
    "experiment.threads=1",
]
STEPS, ROUNDS = 50, 5


def make_trainer(task):
    config = compose([*COMMON, f"task={task}"])
    configure_torch(machine := choose_machine(config))
    trainer = Trainer(config, machine, Path(tempfile.gettempdir()))
    trainer.collector.collect(STEPS, lambda: None)  # warms up
    return trainer


def seconds_of(trainer):
    began = time.perf_counter()
    trainer.collector.collect(STEPS, lambda: None)
    return time.perf_counter() - began


def beside_the_simulator(task):
    """Both times are from the same steps, so a change in the machine's speed touches both."""
    inside = []

    def timed(method):
        def call(*arguments, **options):
            began = time.perf_counter()
            result = method(*arguments, **options)
            inside.append(time.perf_counter() - began)
            return result

        return call

    with closing(trainer := make_trainer(task)):
        for episodes in trainer.collector.env._workers[0]._envs:
            env = episodes._simulator._env
            env.step, env.reset = timed(env.step), timed(env.reset)
        ratios = []
        for _ in range(ROUNDS):
            inside.clear()
            ratios.append(seconds_of(trainer) / sum(inside))
    return median(ratios), sum(inside) / STEPS / trainer.config.n_envs


def two_workers_beside_one(task):
    trainers = []
    for count in (1, 2):
        with patch("marltui.learner.envs.factory.count_workers", return_value=count):
            trainers.append(make_trainer(task))
    with closing(trainers[0]), closing(trainers[1]):
        return median(seconds_of(trainers[0]) / seconds_of(trainers[1]) for _ in range(ROUNDS))


def main():
    print(describe_machine())
    for name, task in TASKS.items():
        ratio, seconds = beside_the_simulator(task)
        print(f"{name}: {ratio:.2f}× the simulator's {seconds * 1e6:.0f} µs a step", flush=True)
    print(f"RWARE: two workers are {two_workers_beside_one(TASKS['RWARE']):.2f}× as fast as one")


if __name__ == "__main__":
    main()
