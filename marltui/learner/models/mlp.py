"""The multilayer perceptron, which is also the head of most other models."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torchrl.modules import MLP

from marltui.config.sections.models import MlpConfig
from marltui.learner.envs.spec import Shapes
from marltui.learner.tensors import Tensors
from marltui.learner.user_code import load


class Mlp(nn.Module):
    def __init__(self, config: MlpConfig, shapes: Shapes, n_outputs: int) -> None:
        super().__init__()
        self.mlp = make_mlp(config, n_features(shapes.values()), n_outputs)

    def forward(self, inputs: Tensors) -> Tensor:
        outputs: Tensor = self.mlp(features(inputs.values()))
        return outputs


def make_mlp(config: MlpConfig, n_inputs: int, n_outputs: int) -> nn.Sequential:
    norm_class, norm_kwargs = config.norm_class and load(config.norm_class), config.norm_kwargs
    by_width = [{"normalized_shape": width} for width in config.num_cells]
    layers = MLP(
        in_features=n_inputs,
        out_features=n_outputs,
        num_cells=config.num_cells,
        layer_class=load(config.layer_class),
        activation_class=load(config.activation_class),
        activation_kwargs=config.activation_kwargs,
        norm_class=norm_class,
        norm_kwargs=by_width if norm_class is nn.LayerNorm and not norm_kwargs else norm_kwargs,
    )
    return nn.Sequential(*layers)


def as_float(tensor: Tensor) -> Tensor:
    """Pixels stay uint8 up to here, and come out between 0 and 1."""
    return tensor / 255 if tensor.dtype == torch.uint8 else tensor


def features(tensors: Iterable[Tensor], n_leading: int = 1) -> Tensor:
    """Each flattened, side by side."""
    return torch.cat([as_float(tensor).flatten(n_leading) for tensor in tensors], -1)


def n_features(shapes: Iterable[tuple[int, ...]]) -> int:
    return sum(map(math.prod, shapes))
