"""Makes a learner's `auto` take the second device for a GPU, which fails after two iterations."""

import runpy
from pathlib import Path

from marltui.learner import machine, placement
from marltui.learner.memory import forecaster
from marltui.learner.trainer import Trainer

device = runpy.run_path(str(Path(__file__).with_name("device.py")))
machine._usable_gpus = lambda: [str(device["SECOND"])]
forecaster._room_on = lambda _: 2**40
placement.cached = lambda *_: b"[3, 2, 1]"  # since the stand-in is the slower device


def failing_late(trainer, *given, iterate=Trainer.iterate):
    device["fault"] += ["CUDA error: an illegal memory access"] * (trainer.iteration == 2)
    return iterate(trainer, *given)


Trainer.iterate = failing_late
