"""System Neural Diversity: how differently a group's agents act on the same observations."""

import math
import random
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from marltui.config.schema import Config
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.experience import Rows, spread_over
from marltui.learner.envs.grouped import View
from marltui.learner.models.stacked import as_block, evaluating
from marltui.learner.tensors import map_tensors, masked_mean, move, take

MOST_FRAMES = 256
# With more blocks, so many stand for the rest, and are others after each iteration's updates.
MOST_BLOCKS_COMPARED, BLOCKS_SAMPLED = 16, 6


class Diversity(NamedTuple):
    snd: float
    """The mean distance over pairs of agents, and 0 for a group of one."""
    distances: Tensor | None
    """`[agents, agents]`, unless only a sample was compared. Within a block it is 0."""


@torch.no_grad()
def diversity(
    group: Algorithm, n_frames: int = MOST_FRAMES, safe_point: Callable[[], None] = lambda: None
) -> Diversity:
    """On all agents' recent observations."""
    blocks = torch.tensor(group.policy.blocks)
    n_blocks, n_pairs = len(sizes := blocks.bincount()), max(len(blocks) * (len(blocks) - 1), 1)
    if n_blocks <= MOST_BLOCKS_COMPARED:
        between = _between(group, list(range(n_blocks)), n_frames, safe_point)
        distances = between[blocks][:, blocks]
        return Diversity(distances.sum().item() / n_pairs, distances)
    chosen = random.Random(group.updates).sample(range(n_blocks), BLOCKS_SAMPLED)
    pairs = torch.outer(sizes[chosen], sizes[chosen]).fill_diagonal_(0)
    mean = (_between(group, chosen, n_frames, safe_point) * pairs).sum() / pairs.sum()
    apart = len(blocks) ** 2 - sizes.square().sum()
    return Diversity((mean * apart / n_pairs).item(), None)


def _between(
    group: Algorithm, blocks: list[int], n_frames: int, safe_point: Callable[[], None]
) -> Tensor:
    between = torch.zeros(len(blocks), len(blocks))
    if len(blocks) == 1 or group.recent is None:
        return between
    batch, outputs = move(some_of(group.recent, n_frames), group.device), []
    with evaluating(group.policy.network) as network:
        for block in blocks:
            safe_point()
            with as_block(network, block):
                outputs.append(network(batch.view))
    for one in range(len(blocks) - 1):
        others = torch.stack(outputs[one + 1 :])
        gaps = group.distance(
            outputs[one].expand_as(others), others, _repeated(batch.view, len(others))
        )
        means = torch.stack([masked_mean(each, batch.live) for each in gaps]).cpu()
        between[one, one + 1 :] = between[one + 1 :, one] = means
    return between


def _repeated(view: View, times: int) -> View:
    return map_tensors(lambda x: x.expand(times, *x.shape), view)


def frames_to_compare(config: Config, group: Algorithm) -> int:
    """Every block is run on every agent's observations, so fewer frames do with more blocks."""
    n_blocks = max(group.policy.blocks) + 1
    affordable = config.frames_per_iteration // (4 * n_blocks)
    return min(max(affordable, 8 if n_blocks <= MOST_BLOCKS_COMPARED else 2), MOST_FRAMES)


def some_of(recent: Rows, n_frames: int) -> Rows:
    n_windows, length = recent.is_step.shape
    return take(recent, spread_over(n_windows, max(n_frames // length, 1)))


def diversity_metrics(group: Algorithm, found: Diversity) -> dict[str, float]:
    name, agents = group.spec.name, group.spec.agents
    if not math.isfinite(found.snd):  # the weights are broken, which ends the run
        return {}
    metrics = {f"snd/{name}": found.snd}
    few = len(agents) <= MOST_BLOCKS_COMPARED
    if max(group.policy.blocks) > 0 and few and found.distances is not None:
        rows = found.distances.tolist()
        for (row, one), (column, other) in combinations(enumerate(agents), 2):
            metrics[f"distance/{name}/{one}/{other}"] = rows[row][column]
    return metrics
