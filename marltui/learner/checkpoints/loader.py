"""A checkpoint's networks on the CPU, outside any training."""

from contextlib import closing
from pathlib import Path

import torch

from marltui.config.schema import Config
from marltui.config.validation import validate
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.algorithms.factory import make_groups
from marltui.learner.checkpoints.serialization import load_state
from marltui.learner.envs.factory import make_env
from marltui.learner.randomness import Randomness
from marltui.learner.user_code import allow_imports_from
from marltui.runs.changes import Steering
from marltui.runs.checkpoints import REPLAY_PREFIX, STEERING
from marltui.runs.files import DamagedFileError, read_record
from marltui.runs.run import Run

CPU = torch.device("cpu")


def use_threads_of(run: Run) -> None:
    machine = run.progress().machine
    torch.set_num_threads(machine.threads if machine else 1)


def load_groups(run: Run, at: str | None) -> tuple[Config, dict[str, Algorithm]]:
    checkpoint = run.checkpoints.find(at)
    checkpoint.verify(only=lambda name: not name.startswith(REPLAY_PREFIX))
    return load_folder(run, checkpoint.path)


def load_folder(run: Run, folder: Path) -> tuple[Config, dict[str, Algorithm]]:
    """A checkpoint's folder, or one that has only the policies of one."""
    allow_imports_from(run.manifest().working_directory)
    if (steering := read_record(folder / STEERING, Steering)) is None:
        raise DamagedFileError(folder / STEERING)
    config = validate(steering.config)
    with Randomness([]).set_aside(0), closing(make_env(config, 1, 0, CPU, training=False)) as env:
        groups = make_groups(config, env.groups, CPU, CPU)
    for name, state in load_state(folder)["groups"].items():
        groups[name].load_acting_state(state)
    return config, groups
