"""Greedy policies as modules of plain tensors, which can be traced for any batch size."""

import copy
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from marltui.errors import UsageError
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.envs.grouped import View
from marltui.learner.models.stacked import Stacked, block_by_block
from marltui.learner.models.stages import GroupStage
from marltui.learner.tensors import Tensors, take


class GroupActor(nn.Module):
    """Tensors are `[batch, agents, ...]`."""

    def __init__(self, group: Algorithm, view: View) -> None:
        """`view` shows what the env gives: its types, and whether it masks."""
        super().__init__()
        self._group, self.network = group, copy.deepcopy(group.policy.network)
        self._entries = _names("observation", group.spec.observation)
        self.example = {name: view.observation[entry] for entry, name in self._entries.items()}
        if view.action_mask.shape[-1]:
            self.example["action_mask"] = view.action_mask
        if any(isinstance(part, GroupStage) for part in self.network.modules()):
            self.example["alive"] = view.alive
        if self.network.memory_size:
            self.example["memory"] = torch.zeros(*view.alive.shape, self.network.memory_size)

    def forward(self, inputs: Tensors) -> Tensors:
        observation = {entry: inputs[name] for entry, name in self._entries.items()}
        shape = next(iter(observation.values())).shape[:2]
        alive = inputs.get("alive", torch.ones(shape, dtype=torch.bool))
        view = View(observation, alive, inputs.get("action_mask", alive.new_zeros(*shape, 0)), {})
        memory = inputs.get("memory", torch.zeros(*shape, 0))
        with block_by_block(self.network):  # or the batch size would choose the kernels
            outputs, memory = self.network.advance(take(view, (slice(None), None)), memory)

        group = self._group
        outputs = outputs[:, 0].expand(-1, len(group.spec.agents), -1)
        action, _ = group.choose(outputs, view, "greedy")
        for head, box in group.actions.boxes.items():  # as the env's adapter does in training
            action[head] = action[head].clamp(box.low, box.high)
        decided = {name: action[head] for head, name in _names("action", group.spec.action).items()}
        return decided | ({"next_memory": memory} if "memory" in inputs else {})


class AgentActor(GroupActor):
    """Tensors are `[batch, ...]`. It holds no other agent's weights."""

    def __init__(self, group: Algorithm, view: View, agent: str) -> None:
        super().__init__(group, view)
        if "alive" in self.example:
            raise UsageError(f"{agent}'s GNN needs its whole group. Use --group {group.spec.name}.")
        self._place = group.spec.agents.index(agent)
        self.example = take(self.example, (slice(None), self._place))
        for part in self.network.modules():
            if isinstance(part, Stacked):
                part.repartition((0,), (part.blocks[self._place],))

    def forward(self, inputs: Tensors) -> Tensors:
        # The network runs once, but an action comes for every agent, each within its own bounds.
        decided = super().forward(take(inputs, (slice(None), None)))
        return {name: x[:, self._place if x.shape[1] > 1 else 0] for name, x in decided.items()}


class Program(nn.Module):
    """Actors side by side, with their tensors in a row. Each one's names begin with its prefix."""

    def __init__(self, actors: Mapping[str, GroupActor]) -> None:
        super().__init__()
        self.actors = nn.ModuleList(actors.values())
        self._inputs = {prefix: list(actor.example) for prefix, actor in actors.items()}
        self.example = {
            prefix + name: tensor.clone(memory_format=torch.contiguous_format)
            for prefix, actor in actors.items()
            for name, tensor in actor.example.items()
        }
        self.eval().requires_grad_(False)

    def named_outputs(self, *tensors: Tensor) -> Tensors:
        remaining = iter(tensors)
        outputs: Tensors = {}
        for actor, (prefix, names) in zip(self.actors, self._inputs.items(), strict=True):
            decided = actor({name: next(remaining) for name in names})
            outputs |= {prefix + name: tensor for name, tensor in decided.items()}
        return outputs

    def forward(self, *tensors: Tensor) -> Tensor | tuple[Tensor, ...]:
        outputs = tuple(self.named_outputs(*tensors).values())
        return outputs[0] if len(outputs) == 1 else outputs


def _names(kind: str, entries: Mapping[str, object]) -> dict[str, str]:
    """From each entry to its name in the program."""
    return {entry: kind if len(entries) == 1 else f"{kind}.{entry}" for entry in entries}
