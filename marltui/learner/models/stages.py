"""The three ways in which a model is applied to a group's `[batch, time, agents, ...]` tensors."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from marltui.config.sections import models
from marltui.learner.envs.grouped import View
from marltui.learner.envs.spec import Shapes
from marltui.learner.models import deepsets
from marltui.learner.models.cnn import Cnn
from marltui.learner.models.custom import Custom
from marltui.learner.models.gnn import Gnn
from marltui.learner.models.mlp import Mlp, features
from marltui.learner.models.recurrent import Recurrent, rnn_state_size
from marltui.learner.models.stacked import Blocks, Stacked
from marltui.learner.tensors import Tensors, map_tensors, only_where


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
            square = outputs.expand(-1, -1, alive.shape[2], -1, -1)
            outputs = torch.diagonal(square, dim1=2, dim2=3).transpose(2, 3)
        return outputs, rnn_state


def sees_whole_group(config: models.ModelConfig) -> bool:
    """Whether a centralised critic's first stage takes the agents as they are, not joined."""
    return isinstance(config, models.GnnConfig | models.DeepSetsConfig)


def make_stage(
    config: models.ModelConfig,
    shapes: Shapes,
    observed: Shapes,
    n_outputs: int,
    blocks: Blocks,
    centralised: bool,
) -> Stage:
    match config:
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
