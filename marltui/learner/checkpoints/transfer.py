"""A checkpoint's weights into the networks of another run, task or algorithm, where they fit."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from marltui.config.schema import Config
from marltui.config.validation import validate
from marltui.errors import UsageError
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.checkpoints.serialization import load_state
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.models.stacked import Stacked
from marltui.learner.optim.trainable import Trainable
from marltui.learner.tensors import Tensors
from marltui.runs.changes import Steering
from marltui.runs.sources import Source


class SavedGroup(NamedTuple):
    name: str
    agents: Sequence[str]
    state: dict[str, Any]

    def blocks_for(self, agents: Sequence[str], module: str = "policy") -> list[int]:
        """Each agent gets its namesake's block. Those that have none take the blocks in turn."""
        blocks = self.state["modules"][module]["blocks"]
        places = (self.agents.index(x) if x in self.agents else n for n, x in enumerate(agents))
        return [blocks[place % len(blocks)] for place in places]


class Saved(NamedTuple):
    """A checkpoint's groups."""

    config: Config
    steering: Steering
    groups: list[SavedGroup]

    @classmethod
    def of(cls, steering: Steering, state: dict[str, Any], agents: Mapping[str, Any]) -> "Saved":
        """`agents` are for a checkpoint that is too old to name them."""
        agents = steering.agents or agents
        groups = [SavedGroup(name, agents[name], own) for name, own in state["groups"].items()]
        return cls(validate(steering.config), steering, groups)

    @classmethod
    def read(cls, source: Source) -> "Saved":
        source.checkpoint.verify(with_replay=False)
        steering, state = source.checkpoint.steering(), load_state(source.checkpoint.path)
        return cls.of(steering, state, source.run.progress().agents)

    def counterpart(self, spec: GroupSpec) -> SavedGroup | None:
        """The group of the same name; else one with an agent of the same name; else the only one.

        A group that was played for has learned nothing, and doesn't count.
        """
        learners = [each for each in self.groups if self.learned(each.name)]
        named = (each for each in learners if each.name == spec.name)
        overlapping = (each for each in learners if {*each.agents} & {*spec.agents})
        return next(iter([*named, *overlapping, *(learners if len(learners) == 1 else [])]), None)

    def learned(self, name: str) -> bool:
        state = next(each.state for each in self.groups if each.name == name)
        return name not in self.config.plays or bool(state.get("updates"))


class Transfer(NamedTuple):
    """Layers, like `policy.l1.mlp.0`."""

    taken: list[str]
    fresh: list[str]


@torch.no_grad()
def take_weights(group: Algorithm, saved: SavedGroup) -> Transfer:
    """A layer is taken whole or not at all. Optimizers start afresh."""
    transfer = Transfer([], [])
    for name, module in group.modules.items():
        theirs = _for_our_blocks(module, name, saved, group.spec.agents)
        for layer, tensors in _by_layer(module.network.state_dict()).items():
            fits = all(k in theirs and theirs[k].shape == x.shape for k, x in tensors.items())
            for key, tensor in tensors.items() if fits else ():
                tensor.copy_(theirs[key])
            path = f"{name}.{layer}".replace(".stacked.module", "").rstrip(".")
            (transfer.taken if fits else transfer.fresh).append(path)
        module.move_target(1.0)
    return transfer


def take_policy(group: Algorithm, saved: SavedGroup, origin: str) -> None:
    """To act as it did. `group` has to be built with the saved group's config."""
    fresh, spec = take_weights(group, saved).fresh, group.inputs.env_spec
    if misfits := [layer for layer in fresh if layer.startswith("policy") or group.acts_together]:
        raise UsageError(
            f"The policy of {saved.name} in {origin} doesn't fit group {spec.name}, which has "
            f"observations {spec.observation} and actions {spec.action}: see {misfits[0]}."
        )


def initialise(group: Algorithm, saved: Saved, origin: str) -> str:
    """For `init_from`. Returns words for what was taken."""
    name = group.spec.name
    if (theirs := saved.counterpart(group.spec)) is None:
        return f"Group {name} starts afresh, since {origin} has no group like it."
    taken, fresh = take_weights(group, theirs)
    if not any(layer.startswith("policy") and "normaliser" not in layer for layer in taken):
        model = saved.config.for_group(theirs.name).model
        raise UsageError(
            f"No layer of the policy of {theirs.name} in {origin} fits group {name}. Its model "
            f"was {model.name}, with num_cells {getattr(model, 'num_cells', None)}."
        )
    whole = [x for x in group.modules if not any(y.partition(".")[0] == x for y in fresh)]
    if {*group.critics} <= {*whole}:
        group.take_scales(theirs.state)
    parts = [*whole, *(layer for layer in taken if layer.partition(".")[0] not in whole)]
    words = [f"Group {name} starts from {theirs.name} in {origin}. Taken: {', '.join(parts)}."]
    words.append(f"Afresh: {', '.join([*fresh, 'the optimizers'])}.")
    if (normalised := saved.config.experiment.normalize_observations) is not (
        group.experiment.normalize_observations
    ):
        words.append(f"They were trained with normalize_observations={str(normalised).lower()}.")
    if len({*theirs.blocks_for(group.spec.agents)}) > len({*group.policy.blocks}):
        words.append("Agents that share a policy here have the first one's.")
    return " ".join(words)


def _for_our_blocks(
    module: Trainable[Any], name: str, saved: SavedGroup, agents: Sequence[str]
) -> Tensors:
    if name not in saved.state["modules"]:
        return {}
    weights, blocks = saved.state["modules"][name]["weights"], saved.blocks_for(agents, name)
    moved = dict(weights)
    for path, part in module.network.named_modules():
        if isinstance(part, Stacked):
            rows = [blocks[part.blocks.index(block)] for block in sorted({*part.blocks})]
            for key, stack in weights.items():
                if key.startswith(f"{path}.") and len(stack) > max(rows):
                    moved[key] = stack[rows]
    return moved


def _by_layer(tensors: Tensors) -> dict[str, Tensors]:
    layers = defaultdict[str, Tensors](dict)
    for key, tensor in tensors.items():
        layers[key.rpartition(".")[0]][key] = tensor
    return layers
