"""Moving a network to another partition, and how networks that differ become one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from marltui.learner.data.experience import Rows
from marltui.learner.models.stacked import Blocks, ModuleT, Stacked, evaluating
from marltui.learner.optim.trainable import Trainable
from marltui.learner.tensors import masked_mean, move, take

DISTILL_LR = 1e-3
DISTILL_FRAMES = 128  # in each step


class Imitation(NamedTuple):
    """What it takes to fit one network to another."""

    recent: Rows
    outputs: Callable[[Any, Rows], Tensor]
    """Of a network on a batch: `[batch, time, agents, ...]`."""
    gap: Callable[[Tensor, Tensor, Rows], Tensor]
    """The loss between a student's outputs and a teacher's: `[batch, time, agents]`."""
    n_steps: int
    report: Callable[[float], None]


def merged_blocks(module: Trainable[Any], blocks: Blocks) -> list[int]:
    """The new blocks that bring together agents whose weights differ."""
    parts = (part for part in module.network.modules() if isinstance(part, Stacked))
    stacks = [stack for part in parts for stack in part.state_dict().values()]
    first = {new: module.blocks[blocks.index(new)] for new in blocks}
    pairs = {
        (new, old) for new, old in zip(blocks, module.blocks, strict=True) if old != first[new]
    }
    return sorted(
        {new for new, old in pairs if any(not x[old].equal(x[first[new]]) for x in stacks)}
    )


def by_mean(module: Trainable[ModuleT], blocks: Blocks) -> Trainable[ModuleT]:
    return module.repartitioned(blocks)


def by_agent(module: Trainable[ModuleT], blocks: Blocks, agent: int | None) -> Trainable[ModuleT]:
    """The agent's block takes its weights, and any other block those of its first agent."""
    leaders = [
        agent if agent is not None and blocks[agent] == n else blocks.index(n) for n in blocks
    ]
    return module.repartitioned(blocks, sources=tuple(module.blocks[each] for each in leaders))


def by_distilling(
    module: Trainable[ModuleT], blocks: Blocks, imitation: Imitation
) -> Trainable[ModuleT]:
    """Fit each merged block to what each of its agents did, on that agent's own observations.

    It starts from one agent's weights: the mean of networks that drifted apart is worse than any.
    """
    student, merged = by_agent(module, blocks, agent=None), merged_blocks(module, blocks)
    if not merged:
        return student
    recent, device = imitation.recent, module.lr.device
    n_windows, length = recent.is_step.shape
    size = min(max(DISTILL_FRAMES // length, 1), n_windows)
    kept = [block for block in set(blocks) if block not in merged]
    optimizer = torch.optim.Adam(student.weights, DISTILL_LR, fused=True)
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, imitation.n_steps)
    with evaluating(module.network), evaluating(student.network):
        with torch.no_grad():
            chunks = torch.arange(n_windows).split(size)
            wanted = torch.cat(
                [imitation.outputs(module.network, move(take(recent, c), device)) for c in chunks]
            )
        for step in range(imitation.n_steps):
            imitation.report(step / imitation.n_steps)
            chosen = torch.randperm(n_windows)[:size]
            batch = move(take(recent, chosen), device)
            gaps = imitation.gap(imitation.outputs(student.network, batch), wanted[chosen], batch)
            masked_mean(gaps, batch.live).backward()
            for weight in student.weights:
                if weight.grad is not None:
                    weight.grad[kept] = 0  # Adam would blow their rounding errors up into steps
            optimizer.step()
            optimizer.zero_grad()
            decay.step()
    _restart_target(student.target, student.network, merged)
    return student


@torch.no_grad()
def _restart_target(target: nn.Module, network: nn.Module, blocks: list[int]) -> None:
    for delayed, current in zip(target.parameters(), network.parameters(), strict=True):
        delayed[blocks] = current[blocks]
