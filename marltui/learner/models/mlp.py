"""A multilayer perceptron for each block of agents."""

import math
import pkgutil
from typing import Any

import torch
from torch import Tensor, nn
from torchrl.modules import MLP

from marltui.config.schema import MlpConfig
from marltui.errors import UsageError
from marltui.learner.envs.grouped import GroupSpec
from marltui.learner.models.stacked import Blocks, Stacked
from marltui.learner.tensors import Tensors


class GroupMlp(nn.Module):
    """From a group's observations to `[batch, agents, n_outputs]`.

    A centralised one shows each agent the observations of all.
    """

    def __init__(
        self, config: MlpConfig, spec: GroupSpec, n_outputs: int, blocks: Blocks, centralised: bool
    ) -> None:
        super().__init__()
        self._centralised = centralised
        n_inputs = sum(math.prod(leaf.shape[1:]) for leaf in spec.observation.values())
        n_inputs *= len(spec.agents) if centralised else 1
        self.mlp = Stacked(lambda: _make_mlp(config, n_inputs, n_outputs), blocks)

    def forward(self, observation: Tensors) -> Tensor:
        features = torch.cat([x.reshape(*x.shape[:2], -1) for x in observation.values()], -1)
        inputs = features.flatten(1)[:, None] if self._centralised else features
        outputs: Tensor = self.mlp(inputs.float())
        return outputs.expand(*features.shape[:2], -1)


def _make_mlp(config: MlpConfig, n_inputs: int, n_outputs: int) -> nn.Module:
    mlp: nn.Module = MLP(
        in_features=n_inputs,
        out_features=n_outputs,
        num_cells=config.num_cells,
        layer_class=_import_class(config.layer_class),
        activation_class=_import_class(config.activation_class),
        activation_kwargs=config.activation_kwargs,
        norm_class=config.norm_class and _import_class(config.norm_class),
        norm_kwargs=config.norm_kwargs,
    )
    return mlp


def _import_class(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise UsageError(f"Can't import {path}: {error}.") from error
