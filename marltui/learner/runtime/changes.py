"""Live changes. Each is prepared on copies and then swapped in, so it is all or nothing."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, singledispatch
from typing import Any

import torch

from marltui import formatting
from marltui.config.commands import Freeze, Resume, Set, Share, Unknown
from marltui.config.composing.compose import amend, set_live
from marltui.config.schema import Config
from marltui.config.sections.sharing import (
    block_of_each,
    check_group,
    groups_to_switch,
    merging_agent,
)
from marltui.config.verbs import Command
from marltui.errors import MarltuiError
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.algorithms.settings import settings_for
from marltui.learner.models.stacked import Blocks, evaluating
from marltui.learner.optim.trainable import Trainable
from marltui.learner.randomness import derive_seed
from marltui.learner.runtime.curriculum import prepare_task
from marltui.learner.sharing import merging
from marltui.learner.sharing.diversity import MOST_FRAMES, some_of
from marltui.learner.tensors import masked_mean, move
from marltui.learner.trainer import Trainer

Report = Callable[[float], None]
"""Called with the share of a long preparation that is done."""


@dataclass
class Prepared:
    outcome: str
    steps: list[Callable[[], None]] = field(default_factory=list)
    """Empty if the run is already as asked. They only swap, and can't fail."""
    details: dict[str, Any] = field(default_factory=dict)

    def commit(self) -> None:
        for step in self.steps:
            step()


def prepare(trainer: Trainer, command: Command, report: Report = lambda done: None) -> Prepared:
    """Changes nothing, not even the random state."""
    seed = derive_seed(trainer.config.seed, "change", trainer.iteration)
    with trainer.randomness.set_aside(seed):
        return _prepare(command, trainer, report)


@singledispatch
def _prepare(command: Command, trainer: Trainer, report: Report) -> Prepared:
    raise MarltuiError(Unknown.refusal)


@_prepare.register
def _freeze(command: Freeze, trainer: Trainer, report: Report) -> Prepared:
    check_group(command.group, list(trainer.algorithms))
    algorithm, word = trainer.algorithms[command.group], "frozen" if command.frozen else "learning"
    if algorithm.frozen == command.frozen:
        return Prepared(f"already {word}")
    return Prepared(f"now {word}", [partial(setattr, algorithm, "frozen", command.frozen)])


@_prepare.register
def _set(command: Set, trainer: Trainer, report: Report) -> Prepared:
    if command.group is not None:
        check_group(command.group, list(trainer.algorithms))
    config = set_live(trainer.config, command)
    return _reconfigure(trainer, config, report)


@_prepare.register
def _resume(command: Resume, trainer: Trainer, report: Report) -> Prepared:
    config = amend(trainer.config.plain(), command.overrides, forking=True)
    return _reconfigure(trainer, config, report)


@_prepare.register
def _share(command: Share, trainer: Trainer, report: Report) -> Prepared:
    agents = {name: algorithm.spec.agents for name, algorithm in trainer.algorithms.items()}
    command = command.among(agents)
    switching = groups_to_switch(command.sharing, command.group, agents)
    leader = merging_agent(command.merge, [agent for name in switching for agent in agents[name]])
    steps: list[Callable[[], None]] = []
    settings = trainer.sharing_settings | dict.fromkeys(switching, command.sharing)
    if not command.advised and settings != trainer.sharing_settings:
        config = trainer.config.with_experiment(share_policy_params=settings)
        steps.append(partial(trainer.configure, config))
    for name in switching:
        if reason := trainer.algorithms[name].policy.unswitchable:
            raise MarltuiError(f"Group {name} {reason}")
    setting, moved, sharing = formatting.sharing(command.sharing), {}, command.sharing
    if sharing == "auto":
        return Prepared(f"{', '.join(switching)} {'now' if steps else 'already'} on auto", steps)
    config = trainer.config_with_sharing(dict.fromkeys(switching, sharing))
    _, warnings = trainer.forecaster.consult(config)
    if warnings and command.advised and sharing is not True:
        raise MarltuiError(" ".join(warnings))
    for name in switching:
        if (algorithm := trainer.algorithms[name]).sharing != sharing:
            blocks = block_of_each(sharing, agents[name])
            policy = _switched(trainer, algorithm, "policy", blocks, command.merge, leader, report)
            merged = merging.merged_blocks(algorithm.policy, blocks)
            moved[name] = (
                _moved(trainer, algorithm, policy) if merged else dict.fromkeys(agents[name], 0.0)
            )
            altered = [agent for agent, block in enumerate(blocks) if block in merged]
            steps.append(partial(trainer.adopt, name, sharing, policy, altered))
    if not moved:
        return Prepared(f"stays {setting}, off auto" if steps else f"already {setting}", steps)
    shifts = [
        f"{a} {formatting.number(x)}" for each in moved.values() for a, x in each.items() if x
    ]
    effect = f"behaviour moved by {', '.join(shifts)}" if shifts else "behaviour unchanged"
    outcome = ". ".join([f"{', '.join(moved)} now {setting}; {effect}", *warnings])
    return Prepared(outcome, steps, {"moved": moved, "warnings": warnings})


def _reconfigure(trainer: Trainer, config: Config, report: Report) -> Prepared:
    steps: list[Callable[[], None]] = []
    for name in config.groups:
        check_group(name, list(trainer.algorithms))
    for name, algorithm in trainer.algorithms.items():
        blocks = algorithm.critic_blocks(
            settings_for(type(algorithm), config.for_group(name).algorithm)
        )
        for part in algorithm.critics:
            if blocks != algorithm.modules[part].blocks:
                critic = _switched(trainer, algorithm, part, blocks, "distill", None, report)
                steps.append(partial(algorithm.modules[part].become, critic))
    if config.task != trainer.collector.env.settings.task:
        when, step = prepare_task(trainer, config.task)
        return Prepared(f"changed, {when}", [*steps, partial(trainer.configure, config), step])
    if not steps and config.plain() == trainer.config.plain():
        return Prepared("already so")
    return Prepared("changed", [*steps, partial(trainer.configure, config)])


def _switched(
    trainer: Trainer,
    algorithm: Algorithm,
    part: str,
    blocks: Blocks,
    merge: str,
    leader: str | None,
    report: Report,
) -> Trainable[Any]:
    module, agents = algorithm.modules[part], algorithm.spec.agents
    if merge == "mean":
        return merging.by_mean(module, blocks)
    if leader in agents:
        return merging.by_agent(module, blocks, agents.index(leader))
    recent, n_steps = trainer.recent(algorithm.spec.name), trainer.experiment.distill_steps
    if part == "policy" and algorithm.policy.n_values:
        imitation = merging.Imitation(
            recent,
            lambda network, batch: torch.cat(network.with_values(batch.view), -1),
            lambda a, b, batch: (
                algorithm.imitation_loss(a[..., :-1], b[..., :-1], batch.view)
                + (a - b)[..., -1].square()
            ),
            n_steps,
            report,
        )
    elif part == "policy":
        imitation = merging.Imitation(
            recent,
            lambda network, batch: network(batch.view),
            lambda student, teacher, batch: algorithm.imitation_loss(student, teacher, batch.view),
            n_steps,
            report,
        )
    else:
        imitation = merging.Imitation(
            recent,
            algorithm.critic_outputs,
            lambda a, b, _: (a - b).square().mean(-1),
            n_steps,
            report,
        )
    student = merging.by_distilling(module, blocks, imitation)
    if not all(weight.isfinite().all() for weight in student.weights):
        raise MarltuiError("Distilling gave weights that aren't finite. Try --merge mean.")
    return student


@torch.no_grad()
def _moved(trainer: Trainer, algorithm: Algorithm, policy: Trainable[Any]) -> dict[str, float]:
    """How far each agent's new behaviour is from its old, on its own recent observations."""
    batch = move(some_of(trainer.recent(algorithm.spec.name), MOST_FRAMES), algorithm.device)
    with evaluating(algorithm.policy.network) as old, evaluating(policy.network) as new:
        gaps = algorithm.distance(new(batch.view), old(batch.view), batch.view)
    means = masked_mean(gaps, batch.live, dim=(0, 1)).tolist()
    return dict(zip(algorithm.spec.agents, means, strict=True))
