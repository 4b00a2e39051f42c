"""A checkpoint's networks on the CPU, outside any training."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch

from marltui.config.schema import Config
from marltui.config.validation import validate
from marltui.errors import UsageError
from marltui.learner.algorithms.base import Algorithm, Setup
from marltui.learner.algorithms.factory import make_group, make_groups
from marltui.learner.checkpoints.serialization import load_state
from marltui.learner.checkpoints.transfer import Saved, take_policy
from marltui.learner.envs.factory import make_env
from marltui.learner.envs.grouped import Lineage
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.randomness import Randomness
from marltui.learner.user_code import allow_imports_from, importing_from
from marltui.runs.changes import Change, Steering
from marltui.runs.checkpoints import STEERING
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


def action_copies_in(steering: Steering) -> int:
    return steering.action_copies or validate(steering.config).n_envs


def code_of(run: Run, changes: Sequence[Change]) -> AbstractContextManager[Any]:
    """Within it, the user's code is what the run had after these changes."""
    allow_imports_from(run.manifest().working_directory)
    if (copy := run.code.after(changes)) is None:
        return nullcontext()
    return importing_from(run.code.folder / copy.id, copy.root, copy.import_paths)


def opened(
    run: Run, at: str | None, elsewhere: Config | None = None
) -> AbstractContextManager[Loaded]:
    checkpoint = run.checkpoints.find(at)
    checkpoint.verify(with_replay=False)
    return opened_folder(run, checkpoint.path, elsewhere)


@contextmanager
def opened_folder(run: Run, folder: Path, elsewhere: Config | None = None) -> Iterator[Loaded]:
    """A checkpoint's folder, or one that has only the policies of one. Its code holds meanwhile.

    `elsewhere` takes the place of its config, and may have another task.
    """
    if (steering := read_record(folder / STEERING, Steering)) is None:
        raise DamagedFileError(folder / STEERING)
    saved = Saved.of(steering, state := load_state(folder), run.progress().agents)
    config = elsewhere or saved.config
    same_task = config.task == saved.config.task
    agents = {each.name: list(each.agents) for each in saved.groups} if same_task else {}
    copies = action_copies_in(steering) if same_task else 1
    lineage = Lineage(agents, **state.get("env", {}), action_copies=copies)
    with code_of(run, steering.changes):
        with (
            Randomness([]).set_aside(0),
            closing(make_env(config, 1, 0, CPU, training=False, lineage=lineage)) as env,
        ):
            specs = env.groups
        if same_task:
            groups = make_groups(config, specs, CPU, CPU)
            for each in saved.groups:
                groups[each.name].load_acting_state(each.state)
        else:
            # A group that it has no policy for may be played for.
            groups = {
                name: policy_for(spec, saved, run.id, CPU, optional=name in config.plays)
                for name, spec in specs.items()
            }
        yield Loaded(config, groups, lineage._replace(agents=env.agents))


def policy_for(
    spec: GroupSpec, saved: Saved, origin: str, device: torch.device, optional: bool = False
) -> Algorithm:
    """A saved policy, for a group that may have other agents. If `optional`, it has no weights."""
    if (theirs := saved.counterpart(spec)) is None and not optional:
        names = ", ".join(each.name for each in saved.groups if saved.learned(each.name))
        raise UsageError(f"{origin} has no policy for group {spec.name}, only for {names}.")
    blocks = theirs.blocks_for(spec.agents) if theirs else []
    config = saved.config.for_group(theirs.name if theirs else spec.name)
    group = make_group(Setup(config, spec, len({*blocks}) < 2, device, CPU, total_frames=1))
    if theirs and not optional:
        take_policy(group, theirs, origin)
    return group
