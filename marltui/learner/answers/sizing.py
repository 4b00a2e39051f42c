"""`python -m marltui.learner.answers.sizing`: what each of a list of configs will take.

The answer also lists this machine's GPUs as CUDA numbers them.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from marltui.config.validation import validate
from marltui.errors import one_line
from marltui.learner.answers.answering import answer
from marltui.learner.answers.planning import plan
from marltui.learner.machine import choose_machine, gpus_present
from marltui.learner.trainer import Trainer


def survey(configs: list[dict[str, Any]]) -> dict[str, Any]:
    """Stops at the first config that couldn't start."""
    sizes, fault = [], None
    try:
        for values in configs:
            sizes.append(_size(values))
    except Exception as error:
        fault = one_line(error)
    gpus = [f"GPU-{torch.cuda.get_device_properties(n).uuid}" for n in range(gpus_present())]
    return {"sizes": sizes, "fault": fault, "gpus": gpus}


def _size(values: dict[str, Any]) -> dict[str, Any]:
    config = validate(values)
    machine = choose_machine(config)
    try:
        memory = plan(values)["memory"]
    except Exception:  # a model that can't be planned may still train, if it can be built
        memory = None
        with tempfile.TemporaryDirectory() as scratch:
            Trainer(config, machine, scratch=Path(scratch)).close()
    return {"machine": machine.model_dump(), "memory": memory}


if __name__ == "__main__":
    answer(lambda: survey(json.load(sys.stdin)))
