"""System Neural Diversity: how differently a group's agents act on the same observations."""

import random
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from marltui.config.schema import Config
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.experience import Rows, rows_at, spread_over
from marltui.learner.envs.grouped import View
from marltui.learner.models.stacked import as_block, evaluating
from marltui.learner.tensors import fetch, map_tensors, masked_mean

MOST_FRAMES = 256
# With more blocks, so many stand for the rest, and are others after each iteration's updates.
MOST_BLOCKS_COMPARED, BLOCKS_SAMPLED = 16, 6


class Diversity(NamedTuple):
    snd: float
    """The mean distance over pairs of agents, and 0 for a group of one."""
    distances: Tensor | None
    """`[agents, agents]`, unless only a sample was compared. Within a block it is 0."""


def diversity(
    algorithm: Algorithm, n_frames: int = MOST_FRAMES, safe_point: Callable[[], None] = lambda: None
) -> Diversity:
    """On all agents' recent observations."""
    return diversity_from(algorithm, fetch(between_blocks(algorithm, n_frames, safe_point)))


def diversity_from(algorithm: Algorithm, between: list[Tensor]) -> Diversity:
    """`between` is what `between_blocks` gave, on the host."""
    blocks, chosen = torch.tensor(algorithm.policy.blocks), _compared(algorithm)
    sizes, n_pairs = blocks.bincount(), max(len(blocks) * (len(blocks) - 1), 1)
    table = torch.zeros(len(chosen), len(chosen))
    for one, means in enumerate(between):
        table[one, one + 1 :] = table[one + 1 :, one] = means
    if len(chosen) == len(sizes):
        distances = table[blocks][:, blocks]
        return Diversity(distances.sum().item() / n_pairs, distances)
    pairs = torch.outer(sizes[chosen], sizes[chosen]).fill_diagonal_(0)
    apart = len(blocks) ** 2 - sizes.square().sum()
    return Diversity(((table * pairs).sum() / pairs.sum() * apart / n_pairs).item(), None)


@torch.no_grad()
def between_blocks(
    algorithm: Algorithm, n_frames: int, safe_point: Callable[[], None]
) -> list[Tensor]:
    """For each block that is compared, its distances from the later ones."""
    if len(blocks := _compared(algorithm)) == 1 or algorithm.recent is None:
        return []
    batch, outputs, between = some_of(algorithm.recent, n_frames), [], []
    with evaluating(algorithm.policy.network) as network:
        for block in blocks:
            safe_point()
            with as_block(network, block):
                outputs.append(network(batch.view))
    for one in range(len(blocks) - 1):
        others = torch.stack(outputs[one + 1 :])
        gaps = algorithm.distance(
            outputs[one].expand_as(others), others, _repeated(batch.view, len(others))
        )
        between.append(torch.stack([masked_mean(each, batch.live) for each in gaps]))
    return between


def _compared(algorithm: Algorithm) -> list[int]:
    blocks = list(range(max(algorithm.policy.blocks) + 1))
    if len(blocks) <= MOST_BLOCKS_COMPARED:
        return blocks
    return random.Random(algorithm.updates).sample(blocks, BLOCKS_SAMPLED)


def _repeated(view: View, times: int) -> View:
    return map_tensors(lambda x: x.expand(times, *x.shape), view)


def frames_to_compare(config: Config, algorithm: Algorithm) -> int:
    """Every block is run on every agent's observations, so fewer frames do with more blocks."""
    n_blocks = max(algorithm.policy.blocks) + 1
    affordable = config.frames_per_iteration // (4 * n_blocks)
    return min(max(affordable, 8 if n_blocks <= MOST_BLOCKS_COMPARED else 2), MOST_FRAMES)


def some_of(recent: Rows, n_frames: int) -> Rows:
    n_windows, length = recent.is_step.shape
    return rows_at(
        recent, spread_over(n_windows, max(n_frames // length, 1), recent.is_step.device)
    )
