"""The ways in which a model is applied to a group's `[batch, time, agents, ...]` tensors."""

from collections.abc import Callable
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from marltui.config.sections import models
from marltui.learner.envs.grouped import View
from marltui.learner.envs.spec import Shapes
from marltui.learner.models import deepsets
from marltui.learner.models.attention import AmongAgents
from marltui.learner.models.cnn import Cnn
from marltui.learner.models.custom import Custom
from marltui.learner.models.gnn import Gnn
from marltui.learner.models.group import OfGroup
from marltui.learner.models.mlp import Mlp, features
from marltui.learner.models.recurrent import Recurrent, rnn_state_size
from marltui.learner.models.stacked import Blocks, Stacked
from marltui.learner.tensors import Tensors, map_tensors, only_where, take
from marltui.learner.user_code import load
from marltui.vault import reveal


class Stage(nn.Module):
    """Each agent on its own, a step at a time."""

    rnn_state_size = 0

    def __init__(
        self, make: Callable[[], nn.Module], blocks: Blocks, vectorise: bool = False
    ) -> None:
        super().__init__()
        self.stacked = Stacked(make, blocks, vectorise=vectorise)

    def forward(self, inputs: Tensors, view: View, rnn_state: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.stacked(map_tensors(lambda x: x.flatten(0, 1), inputs))
        return outputs.unflatten(0, view.alive.shape[:2]), rnn_state


class RecurrentStage(Stage):
    """Each agent on its own, along time."""

    def __init__(self, make: Callable[[], nn.Module], blocks: Blocks, rnn_state_size: int) -> None:
        super().__init__(make, blocks, vectorise=True)
        self.rnn_state_size = rnn_state_size

    def forward(self, inputs: Tensors, view: View, rnn_state: Tensor) -> tuple[Tensor, Tensor]:
        n_agents = max(tensor.shape[2] for tensor in inputs.values())
        each = (x.expand(-1, -1, n_agents, *x.shape[3:]) for x in inputs.values())
        sequence = features(each, n_leading=3)
        if n_agents == view.alive.shape[2]:  # an agent that joins late must not remember padding
            sequence = only_where(view.alive.cumsum(1) > 0, sequence)
        outputs, rnn_state = self.stacked((sequence.transpose(1, 2), rnn_state))
        return outputs.transpose(1, 2), rnn_state


class GroupStage(Stage):
    """The whole group at once. Each block works through all of it, and keeps its agents' part."""

    def __init__(self, make: Callable[[], nn.Module], blocks: Blocks, pooled: bool) -> None:
        super().__init__(make, blocks)
        self._pooled = pooled

    @property
    def has_edges(self) -> bool:
        module = self.stacked.module
        return len(self.stacked.blocks) > 1 and (not isinstance(module, Gnn) or module.has_edges)

    def forward(self, inputs: Tensors, view: View, rnn_state: Tensor) -> tuple[Tensor, Tensor]:
        alive = view.alive
        each = {name: x.expand(*alive.shape, *x.shape[3:]) for name, x in inputs.items()}
        given = (each, alive, view.observation)
        outputs = self.stacked(map_tensors(lambda x: x.flatten(0, 1)[:, None], given))
        outputs = outputs.unflatten(0, alive.shape[:2])
        if outputs.ndim == 5 and self._pooled:
            outputs = deepsets.pool(outputs, alive[:, :, None], "mean")
        elif outputs.ndim == 5:
            outputs = _own_parts(outputs.flatten(0, 1)).unflatten(0, alive.shape[:2])
        return outputs, rnn_state


class GroupModelStage(GroupStage):
    """For a module with `sees_group`. An agent has the outputs and memory of its own block."""

    def __init__(self, make: Callable[[], nn.Module], blocks: Blocks) -> None:
        super().__init__(make, blocks, pooled=False)
        self.rnn_state_size = cast(OfGroup, self.stacked.module).memory_size

    def forward(self, inputs: Tensors, view: View, rnn_state: Tensor) -> tuple[Tensor, Tensor]:
        alive, size = view.alive, self.rnn_state_size
        each = {
            k: only_where(alive, x.expand(*alive.shape, *x.shape[3:])) for k, x in inputs.items()
        }
        if not size:
            given = map_tensors(lambda x: x.flatten(0, 1), (each, alive, alive[..., None][..., :0]))
            outputs, _ = self.stacked(map_tensors(lambda x: x[:, None], given))
            return _own_parts(outputs).unflatten(0, alive.shape[:2]), rnn_state
        sequence = []
        for time in range(alive.shape[1]):
            now, here = take((each, alive), (slice(None), time))
            memory = only_where(here, rnn_state.expand(*here.shape, size))
            both = self.stacked(map_tensors(lambda x: x[:, None], (now, here, memory)))
            outputs, rnn_state = map(_own_parts, both)
            sequence.append(outputs)
        return torch.stack(sequence, 1), rnn_state


def _own_parts(outputs: Tensor) -> Tensor:
    """From what each agent's block gave for the group, `[batch, agents or 1, agents, size]`."""
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs.diagonal(0, 1, 2).transpose(1, 2)


def sees_group(config: models.ModelConfig) -> bool:
    if isinstance(config, models.CustomModelConfig):
        return bool(getattr(load(config.module), "sees_group", False))
    return isinstance(config, models.AttentionConfig)


def takes_agents_apart(config: models.ModelConfig) -> bool:
    """Whether a centralised critic's first stage takes the agents as they are, not joined."""
    return sees_group(config) or isinstance(config, models.GnnConfig | models.DeepSetsConfig)


def make_stage(
    config: models.ModelConfig,
    shapes: Shapes,
    observed: Shapes,
    n_outputs: int,
    blocks: Blocks,
    centralised: bool,
) -> Stage:
    sizes = shapes, n_outputs, len(blocks)
    match config:
        case models.AttentionConfig():
            made = partial(OfGroup, AmongAgents, "", *sizes, {"config": config})
            return GroupModelStage(made, blocks)
        case models.CustomModelConfig() if sees_group(config):
            made = partial(
                OfGroup, load(config.module), config.module, *sizes, reveal(config.kwargs)
            )
            return GroupModelStage(made, blocks)
        case models.MlpConfig():
            return Stage(partial(Mlp, config, shapes, n_outputs), blocks, vectorise=True)
        case models.CnnConfig():
            return Stage(partial(Cnn, config, shapes, n_outputs), blocks)
        case models.CustomModelConfig():
            return Stage(partial(Custom, config, shapes, n_outputs), blocks)
        case models.RecurrentConfig():
            recurrent = partial(Recurrent, config, shapes, n_outputs)
            return RecurrentStage(recurrent, blocks, rnn_state_size(config))
        case models.GnnConfig():
            return GroupStage(
                partial(Gnn, config, shapes, observed, n_outputs), blocks, centralised
            )
        case models.DeepSetsConfig() if centralised:
            return GroupStage(partial(deepsets.OverAgents, config, shapes, n_outputs), blocks, True)
        case models.DeepSetsConfig():
            over_items = partial(deepsets.OverItems, config, shapes, n_outputs)
            return Stage(over_items, blocks, vectorise=True)
    raise TypeError(config)
