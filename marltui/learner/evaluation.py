"""Scoring the policies on envs of their own."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from marltui.learner.algorithms.base import Algorithm
from marltui.learner.collection import Collector
from marltui.learner.envs.grouped import GroupedEnv


@torch.no_grad()
def evaluate(
    env: GroupedEnv, groups: Mapping[str, Algorithm], greedy: bool, safe_point: Callable[[], None]
) -> dict[str, Tensor]:
    """Each group's returns, `[envs, agents]`.

    Only each env's first episode counts: taking the first to end would favour short episodes.
    """
    collector = Collector(env)
    finished = torch.zeros(env.n_envs, 1, dtype=torch.bool, device=env.device)
    returns: dict[str, Tensor] = {}
    while not finished.all():
        safe_point()
        played = collector.play(groups, greedy=greedy)
        for name, so_far in played.returns.items():
            returns[name] = torch.where(finished, returns.get(name, so_far), so_far)
        finished |= played.episode_over[:, None]
    return returns
