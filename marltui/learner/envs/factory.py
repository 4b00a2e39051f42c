"""The adapter for each family of tasks."""

import pkgutil
from collections.abc import Callable

import torch

from marltui.config.schema import Config
from marltui.hardware.cores import allowed_cores
from marltui.learner.envs.grouped import EnvCarryOver, EnvSettings, GroupedEnv


def make_env(
    config: Config,
    n_envs: int,
    seed: int,
    device: torch.device,
    *,
    training: bool,
    carry_over: EnvCarryOver | None = None,
    announce: Callable[[str | None], None] = lambda activity: None,
) -> GroupedEnv:
    settings = EnvSettings(
        task=config.task,
        n_envs=n_envs,
        seed=seed,
        device=device,
        continuous=config.continuous_actions,
        with_state=config.task.use_state
        and any(algorithm.centralised for algorithm in config.algorithms),
        with_grad=training and config.experiment.collect_with_grad,
        # An evaluation would be over before the workers of `auto` had started.
        workers=count_workers(config, torch.get_num_threads() if training else 1),
        training=training,
        carry_over=carry_over or EnvCarryOver(),
        announce=announce,
    )
    family = config.task.family
    adapter = family.compiled_adapter if settings.carry_over.auditing else family.adapter
    env: GroupedEnv = pkgutil.resolve_name(f"{__package__}.{adapter}")(settings)
    return env


def count_workers(config: Config, threads: int) -> int:
    """The learner's `threads` are idle while the envs step, so `auto` uses their cores."""
    if config.experiment.parallel_collection != "auto":
        return allowed_cores() if config.experiment.parallel_collection else 0
    return threads if threads > 1 and config.task.family.pools_workers else 0
