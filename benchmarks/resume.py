"""Exact resume for every algorithm on every VMAS scenario, and what a large checkpoint costs."""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from common import describe_machine
from soak import SMALL

from marltui.config import catalog
from marltui.config.algorithms import ALGORITHMS
from marltui.config.compose import compose
from marltui.learner.machine import choose_machine, configure_torch
from marltui.learner.runtime.checkpointer import Checkpointer
from marltui.learner.tensors import leaves
from marltui.learner.trainer import Trainer
from marltui.runs.changes import Steering
from marltui.runs.checkpoints import CheckpointStore


def build(config, folder):
    configure_torch(machine := choose_machine(config))
    trainer = Trainer(config, machine, folder)
    return trainer, Checkpointer(CheckpointStore(folder), trainer)


def iterate(trainer):
    row = trainer.iterate(lambda: None, time.monotonic)
    return {key: x for key, x in row.items() if not key.startswith(("time", "fps", "memory/"))}


def save(checkpointer):
    checkpointer.save(Steering(config={}, changes=[]), reason="manual", metrics_segment=0)


def goes_on(trainer):
    """The next iteration, which ends one episode and begins another, and the state after it."""
    row, state = iterate(trainer), leaves(trainer.state_dict()["groups"])
    return row, [x.numpy().tobytes() for x in state if isinstance(x, torch.Tensor)]


def exactness():
    tasks = [task for task in catalog.options("task") if task.startswith("vmas/")]
    tasks.remove("vmas/custom")
    wrong = []
    for task in tasks:
        for algorithm in ALGORITHMS:
            short = [*SMALL, "task.max_steps=3", "experiment.evaluation=false"]
            short += [f"experiment.{k}_policy_collected_frames_per_batch=8" for k in ("on", "off")]
            config = compose([f"task={task}", f"algorithm={algorithm}", *short])
            with tempfile.TemporaryDirectory() as name:
                unbroken, checkpointer = build(config, folder := Path(name))
                iterate(unbroken)
                save(checkpointer)
                expected = goes_on(unbroken)
                resumed, checkpointer = build(config, folder)
                checkpointer.load(CheckpointStore(folder).newest_whole()[0], same_episodes=True)
                wrong += [(task, algorithm)] * (goes_on(resumed) != expected)
    print(f"{len(tasks)} scenarios × {len(ALGORITHMS)} algorithms; not exact: {wrong}")
    return bool(wrong)


def large_buffer():
    """The default MASAC run, whose buffer is filled by adding one real batch again and again."""
    with tempfile.TemporaryDirectory() as name:
        config = compose(["algorithm=masac", "experiment.off_policy_n_optimizer_steps=1"])
        trainer, checkpointer = build(config, Path(name))
        iterate(trainer)
        batch, keeping_up, holds = trainer.collector.collect(50, lambda: None), [], []
        for number in range(1, 501):
            for name, group in trainer.algorithms.items():
                group.observe(batch.experience[name])
            keeping_up.append(timed(checkpointer.keep_up))
            if number > 334 and number % 23 == 0:  # the buffer is full from the 334th on
                holds.append(timed(lambda: save(checkpointer)))
        size = sum(group.replay_bytes for group in trainer.algorithms.values()) / 2**20
    print(
        f"1,000,000 frames, {size:.0f} MiB: {len(holds)} checkpoints held training for "
        f"{min(holds):.2f} to {max(holds):.2f} s. Increments cost an iteration "
        f"{1000 * sum(keeping_up) / len(keeping_up):.1f} ms, and {max(keeping_up):.2f} s at most."
    )
    return max(holds) > 1


def timed(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


if __name__ == "__main__":
    parts = {"exactness": exactness, "large-buffer": large_buffer}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    print(describe_machine())
    raise SystemExit(parts[parser.parse_args().part]())
