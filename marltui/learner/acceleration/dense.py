"""An MLP's linear layers, each with the Tanh after it, on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn

from marltui.learner.models.stacked import is_opaque

# Below these, a call's overhead outweighs what the kernel saves.
LEAST_VALUES = 8192
LEAST_SIDE_FOR_ONEDNN = 64

_MINUS_ONE = torch.tensor(-1.0)


class FastMlp(nn.Sequential):
    onednn: bool

    def forward(self, values: Tensor) -> Tensor:
        if not is_opaque(values):
            return super().forward(values)  # type: ignore[no-any-return, no-untyped-call]
        layers = list(self)
        while layers:
            layer = layers.pop(0)
            if (
                type(layer) is nn.Linear
                and values.ndim == 2
                and len(values) * layer.out_features >= LEAST_VALUES
            ):
                if squash := bool(layers) and type(layers[0]) is FastTanh:
                    layers.pop(0)
                values = Dense.apply(values, layer.weight, layer.bias, squash, self.onednn)  # type: ignore[no-untyped-call]
            else:
                values = layer(values)
        return values


class FastTanh(nn.Tanh):
    """Where it follows something other than a plain linear layer."""

    def forward(self, input: Tensor) -> Tensor:
        if is_opaque(input) and input.numel() >= LEAST_VALUES:
            return _Squash.apply(input)  # type: ignore[no-any-return, no-untyped-call]
        return input.tanh()


class _Squash(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor) -> Tensor:
        ctx.save_for_backward(outputs := _tanh_of_half(2 * inputs))
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)


class Dense(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, squash: bool, onednn: bool
    ) -> Tensor:
        ctx.onednn = onednn and min(len(inputs), *weight.shape) >= LEAST_SIDE_FOR_ONEDNN
        if not squash:
            outputs = _linear(inputs, weight, bias, ctx.onednn)
        elif ctx.onednn:
            outputs = _tanh_of_half(_linear(inputs, 2 * weight, 2 * bias, onednn=True))
        else:
            outputs = _tanh_of_half(torch.addmm(bias, inputs, weight.T, beta=2, alpha=2))
        ctx.save_for_backward(inputs, weight, outputs if squash else None)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, squashed = ctx.saved_tensors
        if squashed is not None:
            gradient = torch.ops.aten.tanh_backward(gradient, squashed)
        for_inputs, for_weight, for_bias, *_ = ctx.needs_input_grad
        return (
            _linear(gradient, weight.T, None, ctx.onednn) if for_inputs else None,
            gradient.T @ inputs if for_weight else None,
            gradient.sum(0) if for_bias else None,
            None,
            None,
        )


def _tanh_of_half(doubled: Tensor) -> Tensor:
    """In place. tanh x = 2 sigmoid 2x - 1, and torch's sigmoid is several times as fast."""
    return torch.add(_MINUS_ONE, doubled.sigmoid_(), alpha=2, out=doubled)


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None, onednn: bool) -> Tensor:
    if onednn:
        product: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
        return product
    return nn.functional.linear(inputs, weight, bias)
