"""The adapter for each family of tasks."""

import math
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
        workers=max(
            count_workers(config, torch.get_num_threads() if training else 1),
            # A limit keeps training out of this process, where evaluation has its envs.
            workers_for_limit(config, n_envs) * training,
        ),
        envs_per_process=config.experiment.envs_per_process or math.inf,
        training=training,
        carry_over=carry_over or EnvCarryOver(),
        announce=announce,
    )
    family = config.task.family
    adapter = family.compiled_adapter if settings.carry_over.auditing else family.adapter
    env: GroupedEnv = pkgutil.resolve_name(f"{__package__}.{adapter}")(settings)
    return env


def workers_for_limit(config: Config, n_envs: int) -> int:
    limit = config.experiment.envs_per_process
    return math.ceil(n_envs / limit) if limit and not config.task.family.vectorised else 0


def count_workers(config: Config, threads: int) -> int:
    """The learner's `threads` are idle while the envs step, so `auto` uses their cores."""
    if config.experiment.parallel_collection != "auto":
        return allowed_cores() if config.experiment.parallel_collection else 0
    return threads if threads > 1 and config.task.family.pools_workers else 0
