"""Stacked weights: a module written for one agent, with a set of weights per block of agents."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.func import vmap

from marltui.learner.tensors import Tensors, leaves, map_tensors
from marltui.learner.torch_private import (
    buffer_table,
    has_function_mode,
    is_under_vmap,
    parameter_table,
)

Blocks = tuple[int, ...]
"""Each agent's block, numbered from 0 by first appearance."""

ModuleT = TypeVar("ModuleT", bound=nn.Module)

# On a CPU, a block with this many rows is worth a call of its own, which has faster kernels.
LEAST_ROWS_TO_LOOP = 200


class Stacked(nn.Module):
    """Each of `module`'s parameters and buffers has a leading dimension of blocks.

    With `vectorise`, all blocks are computed in one batched product. That suits plain matrix
    products; other modules are called once a block, which works for any.
    """

    def __init__(
        self, make_module: Callable[[], nn.Module], blocks: Blocks, *, vectorise: bool = False
    ) -> None:
        super().__init__()
        copies = [make_module() for _ in range(max(blocks) + 1)]
        self.module, self.blocks = copies[0], blocks
        self.only_block: int | None = None
        self.vectorise = vectorise and not list(self.module.buffers())
        own = [_tensors_of(each) for each in copies]
        self._slots = _slots_of(self.module)
        self._replace_each(lambda path, _: torch.stack([tensors[path] for tensors in own]))

    def forward(self, inputs: Any) -> Any:
        """From a nest of `[batch, agents, ...]` tensors to another.

        An agent dimension of 1 is an input that all agents have in common. If all inputs are, it is
        computed once a block, and with one block the output is common too.
        """
        stacks = {path: table[name] for path, (table, name) in self._slots.items()}
        n_blocks = max(self.blocks) + 1
        common = all(tensor.shape[1] == 1 for tensor in leaves(inputs))
        if not common:
            inputs = self._for_each_agent(inputs)
        if n_blocks > 1 and self.only_block is not None:
            return self._call_together(
                {path: x[self.only_block] for path, x in stacks.items()}, inputs
            )
        if n_blocks == 1:
            return self._call_together({path: x.squeeze(0) for path, x in stacks.items()}, inputs)
        if self.vectorise and n_blocks == len(self.blocks) and _has_few_rows(leaves(inputs)[0]):
            call = vmap(self._call, in_dims=(0, 1), out_dims=1, randomness="different")
            return call(stacks, self._for_each_agent(inputs))

        # A buffer is indexed, since a module may write to it and `unbind`'s views forbid that.
        rows = {path: x.unbind() if x.requires_grad else x for path, x in stacks.items()}
        by_agent: dict[int, Any] = {}
        for block in range(n_blocks):
            agents = [agent for agent, own in enumerate(self.blocks) if own == block]
            given = inputs if common else _agents(inputs, agents)
            outputs = self._call_together({path: x[block] for path, x in rows.items()}, given)
            for position, agent in enumerate(agents):
                by_agent[agent] = _agents(outputs, 0 if common else position)
        return map_tensors(lambda *xs: torch.stack(xs, 1), *(by_agent[a] for a in sorted(by_agent)))

    def repartition(self, blocks: Blocks, sources: Blocks | None) -> None:
        """`sources` are the old blocks that the agents bring along; by default their own."""
        self._replace_each(lambda _, stack: regroup(stack, sources or self.blocks, blocks))
        self.blocks = blocks

    def _for_each_agent(self, inputs: Any) -> Any:
        return map_tensors(lambda x: x.expand(-1, len(self.blocks), *x.shape[2:]), inputs)

    def _call_together(self, weights: Tensors, inputs: Any) -> Any:
        shape = leaves(inputs)[0].shape[:2]
        outputs = self._call(weights, map_tensors(lambda x: x.flatten(0, 1), inputs))
        return map_tensors(lambda x: x.unflatten(0, shape), outputs)

    def _call(self, weights: Tensors, inputs: Any) -> Any:
        """As `functional_call` does, without its search through the module at every call."""
        stacks = [(table, name, table[name]) for table, name in self._slots.values()]
        try:
            for path, (table, name) in self._slots.items():
                table[name] = weights[path]
            return self.module(inputs)
        finally:
            for table, name, stack in stacks:
                table[name] = stack

    def _replace_each(self, replacement: Callable[[str, Tensor], Tensor]) -> None:
        made: dict[int, Tensor] = {}  # by identity, so that tied weights stay tied
        for path, old in _tensors_of(self.module).items():
            if id(old) not in made:
                new = replacement(path, old).detach()
                is_weight = isinstance(old, nn.Parameter)
                made[id(old)] = nn.Parameter(new, old.requires_grad) if is_weight else new
            owner, _, name = path.rpartition(".")
            setattr(self.module.get_submodule(owner), name, made[id(old)])


def regroup(stack: Tensor, old: Blocks, new: Blocks) -> Tensor:
    """Give each new block the mean of what its agents had. For a split, that is a copy."""
    members = [[was for was, now in zip(old, new, strict=True) if now == n] for n in sorted({*new})]
    # In double precision, the mean of equal values is exactly that value.
    return torch.stack([stack.detach()[each].double().mean(0).to(stack.dtype) for each in members])


def repartitioned(network: ModuleT, blocks: Blocks, sources: Blocks | None = None) -> ModuleT:
    """A copy of a network, with every stacked part moved to another partition."""
    network = copy.deepcopy(network)
    for part in network.modules():
        if isinstance(part, Stacked):
            part.repartition(blocks, sources)
    return network


@contextmanager
def as_block(network: nn.Module, block: int) -> Iterator[None]:
    """For a while, every agent is computed with this block's weights."""
    parts = [part for part in network.modules() if isinstance(part, Stacked)]
    for part in parts:
        part.only_block = block
    try:
        yield
    finally:
        for part in parts:
            part.only_block = None


@contextmanager
def block_by_block(network: nn.Module) -> Iterator[None]:
    """For a while, the values inside a module are plain tensors, which can be looked at."""
    parts = [part for part in network.modules() if isinstance(part, Stacked) and part.vectorise]
    for part in parts:
        part.vectorise = False
    try:
        yield
    finally:
        for part in parts:
            part.vectorise = True


@contextmanager
def evaluating(network: ModuleT) -> Iterator[ModuleT]:
    """Without dropout, and with running statistics left alone."""
    try:
        yield network.eval()
    finally:
        network.train()


def is_opaque(values: Tensor) -> bool:
    """Whether these are plain values on a CPU, with no `vmap` or probe following them.

    Those of `plan` stand for such values. All that follows them is torch's default device.
    """
    if is_under_vmap():
        return False
    return values.is_meta or (values.is_cpu and not has_function_mode())


def _has_few_rows(inputs: Tensor) -> bool:
    return inputs.is_cuda or inputs.shape[:-1].numel() < inputs.shape[1] * LEAST_ROWS_TO_LOOP


def _slots_of(module: nn.Module) -> dict[str, tuple[dict[str, Any], str]]:
    """Every place that holds a tensor. A layer that is used twice counts once."""
    return {
        f"{prefix}.{name}".lstrip("."): (table, name)
        for prefix, part in module.named_modules()
        for table in (parameter_table(part), buffer_table(part))
        for name, tensor in table.items()
        if tensor is not None
    }


def _tensors_of(module: nn.Module) -> Tensors:
    return {path: table[name] for path, (table, name) in _slots_of(module).items()}


def _agents(nest: Any, index: int | list[int]) -> Any:
    if isinstance(index, int):
        return map_tensors(lambda x: x[:, index], nest)
    # A list as an index would be copied to the GPU, which a capture doesn't allow.
    return map_tensors(lambda x: torch.stack([x[:, agent] for agent in index], 1), nest)
