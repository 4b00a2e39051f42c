"""Attention among a group's agents, for `layers/attention` and for MAT."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from marltui.config.sections.models import AttentionConfig
from marltui.learner.envs.spec import Shapes
from marltui.learner.models.mlp import features, make_mlp, n_features
from marltui.learner.tensors import Tensors


class AmongAgents(nn.Module):
    """It is written as a user's model of a group is. No weight depends on the number of agents."""

    sees_group = True

    def __init__(
        self, input_shape: tuple[int, ...] | Shapes, n_outputs: int, config: AttentionConfig
    ) -> None:
        super().__init__()
        size = n_features(input_shape.values() if isinstance(input_shape, dict) else [input_shape])
        self.embed = nn.Sequential(nn.Linear(size, config.width), nn.GELU())
        self.blocks = nn.ModuleList(
            Block(config.width, config.n_heads) for _ in range(config.n_layers)
        )
        self.head = make_mlp(config.head, config.width, n_outputs)

    def forward(self, inputs: Tensor | Tensors, alive: Tensor) -> Tensor:
        each = inputs.values() if isinstance(inputs, dict) else [inputs]
        encoded, mask = self.embed(features(each, n_leading=2)), visible(alive)
        for block in self.blocks:
            encoded = block(encoded, encoded, mask)
        outputs: Tensor = self.head(encoded.flatten(0, 1))
        return torch.unflatten(outputs, 0, alive.shape)


class Attention(nn.Module):
    """With its residual and its norm. `nn.MultiheadAttention` takes one batch dimension only."""

    def __init__(self, width: int, n_heads: int) -> None:
        super().__init__()
        self._n_heads = n_heads
        self.query, self.value, self.out = (nn.Linear(width, width) for _ in range(3))
        self.key, self.norm = nn.Linear(width, width, bias=False), nn.LayerNorm(width)

    def forward(self, own: Tensor, others: Tensor, mask: Tensor) -> Tensor:
        projected = self.query(own), self.key(others), self.value(others)
        query, key, value = (
            x.unflatten(-1, (self._n_heads, -1)).transpose(-2, -3) for x in projected
        )
        heads = scaled_dot_product_attention(query, key, value, mask.unsqueeze(-3))
        attended: Tensor = self.norm(own + self.out(heads.transpose(-2, -3).flatten(-2)))
        return attended


class Block(nn.Module):
    def __init__(self, width: int, n_heads: int) -> None:
        super().__init__()
        self.attention, self.norm = Attention(width, n_heads), nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, own: Tensor, others: Tensor, mask: Tensor) -> Tensor:
        attended = self.attention(own, others, mask)
        outputs: Tensor = self.norm(attended + self.mlp(attended))
        return outputs


def visible(present: Tensor) -> Tensor:
    """`[..., places, places]`. Each sees itself, so that no softmax is over nothing."""
    return present[..., None, :] | torch.eye(present.shape[-1], device=present.device).bool()
