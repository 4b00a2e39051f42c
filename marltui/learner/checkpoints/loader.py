"""A checkpoint's networks on the CPU, outside any training."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch

from marltui.config.schema import Config
from marltui.config.validation import validate
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.algorithms.factory import make_groups
from marltui.learner.checkpoints.serialization import load_state
from marltui.learner.envs.factory import make_env
from marltui.learner.envs.grouped import Lineage
from marltui.learner.randomness import Randomness
from marltui.learner.user_code import allow_imports_from, importing_from
from marltui.runs.changes import Change, Steering
from marltui.runs.checkpoints import REPLAY_PREFIX, STEERING
from marltui.runs.files import DamagedFileError, read_record
from marltui.runs.run import Run

CPU = torch.device("cpu")


class Loaded(NamedTuple):
    config: Config
    groups: dict[str, Algorithm]
    lineage: Lineage


def use_threads_of(run: Run) -> None:
    machine = run.progress().machine
    torch.set_num_threads(machine.threads if machine else 1)


def code_of(run: Run, changes: Sequence[Change]) -> AbstractContextManager[Any]:
    """Within it, the user's code is what the run had after these changes."""
    allow_imports_from(run.manifest().working_directory)
    if (copy := run.code.after(changes)) is None:
        return nullcontext()
    return importing_from(run.code.folder / copy.id, copy.root, copy.import_paths)


def opened(run: Run, at: str | None) -> AbstractContextManager[Loaded]:
    checkpoint = run.checkpoints.find(at)
    checkpoint.verify(only=lambda name: not name.startswith(REPLAY_PREFIX))
    return opened_folder(run, checkpoint.path)


@contextmanager
def opened_folder(run: Run, folder: Path) -> Iterator[Loaded]:
    """A checkpoint's folder, or one that has only the policies of one. Its code holds meanwhile."""
    if (steering := read_record(folder / STEERING, Steering)) is None:
        raise DamagedFileError(folder / STEERING)
    config, state = validate(steering.config), load_state(folder)
    lineage = Lineage(steering.agents or run.progress().agents, **state.get("env", {}))
    with code_of(run, steering.changes):
        with (
            Randomness([]).set_aside(0),
            closing(make_env(config, 1, 0, CPU, training=False, lineage=lineage)) as env,
        ):
            groups = make_groups(config, env.groups, CPU, CPU)
        for name, saved in state["groups"].items():
            groups[name].load_acting_state(saved)
        yield Loaded(config, groups, lineage)
