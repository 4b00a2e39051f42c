"""System Neural Diversity: how differently a group's agents act on the same observations."""

from itertools import combinations

import torch
from torch import Tensor

from marltui.config.schema import Config
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.experience import Rows, spread_over
from marltui.learner.models.stacked import as_block, evaluating
from marltui.learner.tensors import masked_mean, move, take

MOST_FRAMES = 256
MOST_AGENTS_WITH_PAIR_METRICS = 16


@torch.no_grad()
def distances(group: Algorithm, n_frames: int = MOST_FRAMES) -> Tensor:
    """`[agents, agents]`, on all agents' recent observations. Within a block it is 0."""
    blocks = list(group.policy.blocks)
    between = torch.zeros(max(blocks) + 1, max(blocks) + 1)
    if len(between) > 1 and group.recent is not None:
        batch = move(some_of(group.recent, n_frames), group.device)
        outputs = []
        for block in range(len(between)):
            with evaluating(group.policy.network) as network, as_block(network, block):
                outputs.append(network(batch.view))
        for one, other in combinations(range(len(between)), 2):
            gaps = group.distance(outputs[one], outputs[other], batch.view)
            between[one, other] = between[other, one] = masked_mean(gaps, batch.live).item()
    return between[blocks][:, blocks]


def frames_to_compare(config: Config, group: Algorithm) -> int:
    """Every block is run on every agent's observations, so fewer frames do with more blocks."""
    affordable = config.frames_per_iteration // (4 * (max(group.policy.blocks) + 1))
    return min(max(affordable, 8), MOST_FRAMES)


def some_of(recent: Rows, n_frames: int) -> Rows:
    n_windows, length = recent.is_step.shape
    return take(recent, spread_over(n_windows, max(n_frames // length, 1)))


def snd(matrix: Tensor) -> float:
    """The mean over pairs of agents, and 0 for a group of one."""
    return matrix.sum().item() / max(len(matrix) * (len(matrix) - 1), 1)


def diversity_metrics(group: Algorithm, matrix: Tensor) -> dict[str, float]:
    name, agents = group.spec.name, group.spec.agents
    if not matrix.isfinite().all():  # the weights are broken, which ends the run
        return {}
    metrics = {f"snd/{name}": snd(matrix)}
    if max(group.policy.blocks) > 0 and len(agents) <= MOST_AGENTS_WITH_PAIR_METRICS:
        for (row, one), (column, other) in combinations(enumerate(agents), 2):
            metrics[f"distance/{name}/{one}/{other}"] = matrix[row, column].item()
    return metrics
