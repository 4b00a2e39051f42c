"""A checkpoint's weights into the networks of another run, task or algorithm, where they fit."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from marltui.config.checks.meanings import differences
from marltui.config.composing.validation import validate
from marltui.config.dotted import as_override
from marltui.config.schema import Config
from marltui.errors import UsageError
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.checkpoints.serialization import load_checkpoint
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.models.stacked import Stacked
from marltui.learner.optim.trainable import Trainable
from marltui.learner.tensors import Tensors
from marltui.runs.sources import Source
from marltui.runs.state.changes import Steering


class SavedGroup(NamedTuple):
    name: str
    agents: Sequence[str]
    state: dict[str, Any]

    def blocks_for(self, agents: Sequence[str], module: str = "policy") -> list[int]:
        return [self.state["modules"][module]["blocks"][x] for x in self.places_for(agents, module)]

    def places_for(self, agents: Sequence[str], module: str = "policy") -> list[int]:
        """Each agent gets its namesake's place. Those that have none take the places in turn."""
        places = (self.agents.index(x) if x in self.agents else n for n, x in enumerate(agents))
        return [place % len(self.state["modules"][module]["blocks"]) for place in places]


class Saved(NamedTuple):
    """A checkpoint's groups."""

    config: Config
    steering: Steering
    groups: list[SavedGroup]
    frames: int

    @classmethod
    def of(cls, steering: Steering, state: dict[str, Any]) -> "Saved":
        groups = [
            SavedGroup(name, steering.agents[name], own) for name, own in state["groups"].items()
        ]
        return cls(validate(steering.config), steering, groups, state["frames"])

    @classmethod
    def read(cls, source: Source) -> "Saved":
        source.checkpoint.verify()
        return cls.of(source.checkpoint.steering(), load_checkpoint(source.checkpoint.path))

    def config_of(self, group: str) -> Config:
        """With its annealed settings as they stood."""
        return self.config.in_iteration_up_to(group, self.frames)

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
        return name not in self.config.plays or bool(state["updates"])


class Transfer(NamedTuple):
    """Layers, like `policy.l1.mlp.0`."""

    taken: list[str]
    fresh: list[str]


@torch.no_grad()
def take_weights(algorithm: Algorithm, saved: SavedGroup) -> Transfer:
    """A layer is taken whole or not at all. Optimizers start afresh."""
    transfer = Transfer([], [])
    for name, module in algorithm.modules.items():
        theirs = _for_our_blocks(module, name, saved, algorithm.spec.agents)
        for layer, tensors in _by_layer(module.network.state_dict()).items():
            fits = all(k in theirs and theirs[k].shape == x.shape for k, x in tensors.items())
            for key, tensor in tensors.items() if fits else ():
                tensor.copy_(theirs[key])
            path = f"{name}.{layer}".replace(".stacked.module", "").rstrip(".")
            (transfer.taken if fits else transfer.fresh).append(path)
        module.move_target(1.0)
    if not any(x.startswith("policy") and x.endswith(".0") for x in transfer.fresh):  # inputs fit
        algorithm.inputs.take_ids(saved.state["ids"][saved.places_for(algorithm.spec.agents)])
    return transfer


def take_policy(algorithm: Algorithm, saved: SavedGroup, origin: str) -> None:
    """To act as it did. `algorithm` has to be built with the saved group's config."""
    fresh, spec = take_weights(algorithm, saved).fresh, algorithm.inputs.env_spec
    if misfits := [
        layer for layer in fresh if layer.startswith("policy") or algorithm.acts_together
    ]:
        raise UsageError(
            f"The policy of {saved.name} in {origin} doesn't fit group {spec.name}, which has "
            f"observations {spec.observation} and actions {spec.action}: see {misfits[0]}."
        )
    attributes = saved.state["attributes"]
    if len(saved.agents) != len(spec.agents):
        attributes = algorithm.attributes.fitting(attributes)
    algorithm.load_progress(saved.state | {"attributes": attributes})


def initialise(algorithm: Algorithm, config: Config, saved: Saved, origin: str) -> str:
    """For `init_from`, in a run with this config. Returns words for what was taken."""
    name = algorithm.spec.name
    if (theirs := saved.counterpart(algorithm.spec)) is None:
        return f"Group {name} starts afresh, since {origin} has no group like it."
    taken, fresh = take_weights(algorithm, theirs)
    if not any(layer.startswith("policy") and "normaliser" not in layer for layer in taken):
        model = saved.config.for_group(theirs.name).model
        raise UsageError(
            f"No layer of the policy of {theirs.name} in {origin} fits group {name}. Its model "
            f"was {model.name}, with num_cells {getattr(model, 'num_cells', None)}."
        )
    whole = [x for x in algorithm.modules if not any(y.partition(".")[0] == x for y in fresh)]
    if {*algorithm.critics} <= {*whole}:
        algorithm.take_scales(theirs.state)
    parts = [*whole, *(layer for layer in taken if layer.partition(".")[0] not in whole)]
    words = [f"Group {name} starts from {theirs.name} in {origin}. Taken: {', '.join(parts)}."]
    words.append(f"Afresh: {', '.join([*fresh, 'the optimizers'])}.")
    critics = any(layer.partition(".")[0] in algorithm.critics for layer in taken)
    if unlike := differences(config.for_group(name), saved.config_of(theirs.name), critics):
        listed = (
            f"{k}={as_override(old)} (here {as_override(x)})" for k, (x, old) in unlike.items()
        )
        words.append("The layers don't compute what they did, since they were trained with")
        words.append(f"{', '.join(listed)}.")
    if len({*theirs.blocks_for(algorithm.spec.agents)}) > len({*algorithm.policy.blocks}):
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
