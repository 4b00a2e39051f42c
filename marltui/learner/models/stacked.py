"""Stacked weights: a module written for one agent, with a set of weights per block of agents."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from marltui.learner.tensors import map_tensors

Blocks = tuple[int, ...]
"""Each agent's block, numbered from 0 by first appearance."""


class Stacked(nn.Module):
    """Each of `module`'s parameters has a leading dimension of blocks."""

    agent_blocks: Tensor

    def __init__(self, make_module: Callable[[], nn.Module], blocks: Blocks) -> None:
        super().__init__()
        copies = [make_module() for _ in range(max(blocks) + 1)]
        weights = [dict(each.named_parameters()) for each in copies]
        self.module = copies[0]
        self._install(
            {name: torch.stack([w[name] for w in weights]) for name in weights[0]}, blocks
        )

    def forward(self, inputs: Any) -> Tensor:
        """From `[batch, agents, ...]` to the same.

        An agent dimension of 1 is an input that all agents have in common. With one block, the
        output is common too, and is computed once.
        """
        weights: dict[str, Tensor] = dict(self.module.named_parameters())
        if max(self.blocks) == 0:
            shape = _first(inputs).shape[:2]
            merged = map_tensors(lambda x: x.flatten(0, 1), inputs)
            only = {name: weight[0] for name, weight in weights.items()}
            return torch.unflatten(self._call(only, merged), 0, shape)
        if max(self.blocks) + 1 < len(self.blocks):
            weights = {name: weight[self.agent_blocks] for name, weight in weights.items()}
        each = map_tensors(lambda x: x.expand(-1, len(self.blocks), *x.shape[2:]), inputs)
        outputs: Tensor = vmap(self._call, in_dims=(0, 1), out_dims=1)(weights, each)
        return outputs

    def repartition(self, blocks: Blocks) -> None:
        stacks = self.module.named_parameters()
        self._install({name: regroup(stack, self.blocks, blocks) for name, stack in stacks}, blocks)

    def _call(self, weights: dict[str, Tensor], inputs: Any) -> Tensor:
        outputs: Tensor = functional_call(self.module, weights, (inputs,))
        return outputs

    def _install(self, stacks: dict[str, Tensor], blocks: Blocks) -> None:
        for path, stack in stacks.items():
            owner, _, name = path.rpartition(".")
            setattr(self.module.get_submodule(owner), name, nn.Parameter(stack.detach()))
        self.blocks = blocks
        index = torch.tensor(blocks, device=_first(stacks).device)
        self.register_buffer("agent_blocks", index, persistent=False)


def regroup(stack: Tensor, old: Blocks, new: Blocks) -> Tensor:
    """Give each new block the mean of what its agents had. For a split, that is a copy."""
    members = [[was for was, now in zip(old, new, strict=True) if now == n] for n in sorted({*new})]
    # In double precision, the mean of equal values is exactly that value.
    return torch.stack([stack.detach()[each].double().mean(0).to(stack.dtype) for each in members])


def repartitioned(network: nn.Module, blocks: Blocks) -> nn.Module:
    """A copy of a network, with every stacked part moved to another partition."""
    network = copy.deepcopy(network)
    for part in network.modules():
        if isinstance(part, Stacked):
            part.repartition(blocks)
    return network


def _first(inputs: Tensor | dict[str, Tensor]) -> Tensor:
    return inputs if isinstance(inputs, Tensor) else next(iter(inputs.values()))
