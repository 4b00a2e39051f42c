"""A trainer in the test's own process."""

import time

import torch

from marltui.config.compose import compose
from marltui.learner.machine import choose_machine, configure_torch
from marltui.learner.serialization import load_state, save_state
from marltui.learner.trainer import Trainer
from tests.support import TINY, learning_only


def make_trainer(*overrides):
    return trainer_for(compose([*TINY, *overrides]))


def trainer_for(config):
    machine = choose_machine(config.experiment)
    configure_torch(machine)
    return Trainer(config, machine)


def iterate(trainer, times=1):
    return [learning_only(trainer.iterate(lambda: None, time.monotonic)) for _ in range(times)]


def collect(trainer, steps=4):
    return trainer.collector.collect(trainer.groups, steps, lambda: None)


def saved_and_loaded(trainer, folder):
    save_state(trainer.state_dict(), folder)
    return load_state(folder)


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
