"""A checkpoint's networks on the CPU, outside any training."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

from marltui.config.schema import Config
from marltui.errors import MarltuiError, UsageError
from marltui.learner.algorithms.base import Algorithm, Setup
from marltui.learner.algorithms.factory import make_algorithm, make_algorithms
from marltui.learner.checkpoints.serialization import load_checkpoint
from marltui.learner.checkpoints.transfer import Saved, take_policy
from marltui.learner.code.imports import code_of
from marltui.learner.envs.factory import make_env
from marltui.learner.envs.grouped import EnvCarryOver
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.randomness import Randomness
from marltui.runs.code.store import CodeCopy, rest_of
from marltui.runs.run import Run
from marltui.runs.state.checkpoints import steering_in

CPU = torch.device("cpu")


class Loaded(NamedTuple):
    config: Config
    algorithms: dict[str, Algorithm]
    carry_over: EnvCarryOver
    valued: list[str]
    """The groups whose critics, if they have any, are as they were trained."""


def use_threads_of(run: Run) -> None:
    machine = run.progress().machine
    torch.set_num_threads(machine.threads if machine else 1)


def opened(
    run: Run, at: str | None, elsewhere: Config | None = None
) -> AbstractContextManager[Loaded]:
    checkpoint = run.checkpoints.find(at)
    checkpoint.verify()
    return opened_folder(run, checkpoint.path, elsewhere)


@contextmanager
def opened_folder(run: Run, folder: Path, elsewhere: Config | None = None) -> Iterator[Loaded]:
    """A checkpoint's folder, or one that has only the policies of one. Its code holds meanwhile.

    `elsewhere` takes the place of its config, and may have another task.
    """
    saved = Saved.of(steering := steering_in(folder), state := load_checkpoint(folder))
    config = elsewhere or saved.config
    same_task = config.task == saved.config.task
    agents = {each.name: list(each.agents) for each in saved.groups} if same_task else {}
    copies = steering.action_copies if same_task else 1
    carry_over = EnvCarryOver(agents, **state["env"], action_copies=copies)
    _require_unedited(run.code.after(steering.changes))
    with code_of(run, steering.changes):
        with (
            Randomness([]).set_aside(0),
            closing(make_env(config, 1, 0, CPU, training=False, carry_over=carry_over)) as env,
        ):
            specs = env.groups
        if same_task:
            valued = [each.name for each in saved.groups if saved.learned(each.name)]
            algorithms = make_algorithms(config, specs, CPU, CPU)
            for each in saved.groups:
                algorithms[each.name].configure(saved.config_of(each.name))
                algorithms[each.name].load_acting_state(each.state)
                if "rewards" in each.state:  # a folder with only the policies lacks the scales
                    algorithms[each.name].take_scales(each.state)
        else:
            # A group that it has no policy for may be played for. Its own past needs its weights.
            valued = []
            trained = {each.name for each in saved.groups if saved.learned(each.name)}
            played = {k for k, x in config.plays.items() if x != "past" or k not in trained}
            algorithms = {
                name: policy_for(spec, saved, run.id, CPU, optional=name in played)
                for name, spec in specs.items()
            }
        yield Loaded(config, algorithms, carry_over._replace(agents=env.agents), valued)


def _require_unedited(copy: CodeCopy | None) -> None:
    for name, digest in copy.left.items() if copy else ():
        if copy and rest_of(copy.original(name)) not in (digest, None):
            raise MarltuiError(
                f"{copy.original(name)} has been edited since, and the run has no copy of it, as "
                "it holds credentials. Undo the edit, or fork the run to take the file as it is."
            )


def policy_for(
    spec: GroupSpec, saved: Saved, origin: str, device: torch.device, optional: bool = False
) -> Algorithm:
    """A saved policy, for a group that may have other agents. If `optional`, it has no weights."""
    if (theirs := saved.counterpart(spec)) is None and not optional:
        names = ", ".join(each.name for each in saved.groups if saved.learned(each.name))
        raise UsageError(f"{origin} has no policy for group {spec.name}, only for {names}.")
    blocks = theirs.blocks_for(spec.agents) if theirs else []
    config = saved.config.for_group(name := theirs.name if theirs else spec.name)
    algorithm = make_algorithm(Setup(config, spec, len({*blocks}) < 2, device, CPU, total_frames=1))
    if theirs and not optional:
        algorithm.configure(saved.config_of(name))
        take_policy(algorithm, theirs, origin)
    return algorithm
