"""A trainer in the test's own process."""

import platform
import tempfile
import time
from pathlib import Path

import pytest
import torch

from marltui.algorithms import Minibatch, Transitions
from marltui.config.checks.extras import extra_for
from marltui.config.commands import Share
from marltui.config.composing.compose import compose
from marltui.learner.checkpoints.serialization import load_checkpoint, save_state
from marltui.learner.data.experience import windows
from marltui.learner.data.replay import Sample
from marltui.learner.machine import choose_machine, configure_torch
from marltui.learner.runtime.changes import prepare
from marltui.learner.runtime.loop import train
from marltui.learner.runtime.reporter import Reporter
from marltui.learner.tensors import take
from marltui.learner.trainer import Trainer
from tests.support import TINY, learning_only


def make_trainer(*overrides):
    """Tiny, except in the sections for which the overrides choose something of their own."""
    chosen = tuple(f"{each.partition('=')[0]}." for each in overrides)
    tiny = [each for each in TINY if not each.startswith(chosen)]
    if any(each.startswith("task=vmas/") for each in overrides):
        tiny.append("task.max_steps=4")
    return trainer_for(compose([*tiny, *overrides]))


def trainer_for(config):
    extra = extra_for(config.task.name)
    if extra and not extra.installed and platform.machine() == "aarch64":
        pytest.skip(f"{config.task.name} has no wheels for Linux on Arm")
    machine = choose_machine(config)
    configure_torch(machine)
    return Trainer(config, machine, Path(tempfile.gettempdir()))


def iterate(trainer, times=1):
    return [learning_only(trainer.iterate(lambda: None, time.monotonic)) for _ in range(times)]


def collect(trainer, steps=4):
    return trainer.collector.collect(steps, lambda: None)


def saved_and_loaded(trainer, folder):
    save_state(trainer.state_dict(), folder)
    return load_checkpoint(folder)


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def steps_of(trainer, group, steps=4):
    """A fresh batch's steps, as `[steps, 1, agents, ...]`."""
    rows, grid = collect(trainer, steps).experience[group]
    return take(rows, grid.flatten()[:, None])


def minibatch(rows, advantage, value_target):
    return Minibatch(rows, rows.live, {"advantage": advantage, "value_target": value_target})


def transitions_of(trainer, group, steps=4):
    """Every step of a fresh batch, as replay would give them."""
    rows, grid = collect(trainer, steps).experience[group]
    starts, recurrent = grid.flatten(), trainer.algorithms[group].recurrent
    n_steps = trainer.algorithms[group].experiment.off_policy_n_steps
    length = n_steps + (3 if recurrent else 1)
    sample = Sample(windows(rows, starts, length), torch.ones(len(starts)))
    return Transitions.of(sample, recurrent, n_steps)


def weights_of(group):
    return [weight for module in group.modules.values() for weight in module.weights]


def with_gradients(losses, weights):
    return losses, torch.autograd.grad(sum(losses.values()), weights)


def change(trainer, command):
    prepared = prepare(trainer, command)
    prepared.commit()
    return prepared


def share(trainer, sharing, group=None, merge="distill"):
    return change(trainer, Share(sharing=sharing, group=group, merge=merge))


class Script:
    """Stands where the supervisor would, and sends each command at its iteration."""

    def __init__(self, run, reporter, steps):
        self.run, self.reporter, self.steps = run, reporter, list(steps)

    def beat(self):
        pass

    def reason_to_stop(self):
        if self.steps and self.reporter.progress.iteration >= self.steps[0][0]:
            self.run.mailbox.send(self.steps.pop(0)[1])


def train_in_process(run, *steps):
    train(run, reporter := Reporter(run), Script(run, reporter, steps))
