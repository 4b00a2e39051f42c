"""Each group's algorithm, as the config chooses it."""

from collections.abc import Mapping

import torch

from marltui.config import algorithms
from marltui.config.schema import Config
from marltui.config.sharing import check_group, sharing_by_group
from marltui.errors import UsageError
from marltui.learner.algorithms.base import Algorithm, Setup
from marltui.learner.algorithms.ddpg import Ddpg
from marltui.learner.algorithms.ppo import Ppo
from marltui.learner.algorithms.qlearning import QLearning
from marltui.learner.algorithms.sac import Sac
from marltui.learner.data.replay import Storage
from marltui.learner.envs.spec import Box, GroupSpec


def make_groups(
    config: Config, specs: Mapping[str, GroupSpec], device: torch.device, storage: Storage
) -> dict[str, Algorithm]:
    for name in config.groups:
        check_group(name, list(specs))
    sharing = sharing_by_group(config.experiment.share_policy_params, list(specs))
    total_frames = config.iterations_left(0, 0) * config.frames_per_iteration
    return {
        name: _make(
            Setup(config.for_group(name), spec, sharing[name], device, storage, total_frames)
        )
        for name, spec in specs.items()
    }


def _make(setup: Setup) -> Algorithm:
    config, spec = setup.config.algorithm, setup.spec
    for head in spec.action.values():
        if not (config.takes_continuous if isinstance(head, Box) else config.takes_discrete):
            kind = "continuous" if config.takes_continuous else "discrete"
            raise UsageError(
                f"{config.name} takes only {kind} actions, and group {spec.name} has {head}. "
                "PPO and SAC take any."
            )
    match config:
        case algorithms.PpoConfig():
            return Ppo(config, setup)
        case algorithms.DdpgConfig():
            return Ddpg(config, setup)
        case algorithms.SacConfig():
            return Sac(config, setup)
        case algorithms.QLearningConfig():
            return QLearning(config, setup)
    raise TypeError(config)
