"""A trainer in the benchmark's own process, for what can't be measured from outside a run."""

import time

from benchmarks.support.runner import home
from marltui.config.composing.compose import compose
from marltui.learner.machine import choose_machine, configure_torch
from marltui.learner.trainer import Trainer


def make_trainer(*overrides):
    config = compose([*overrides, "experiment.threads=1"])
    configure_torch(machine := choose_machine(config))
    return Trainer(config, machine, home())


def iterate(trainer, clock=time.monotonic):
    return trainer.iterate(lambda: None, clock)
