"""An MLP's linear layers, each with the Tanh after it, on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn

from marltui.learner.acceleration.precision import (
    LEAST_MULTIPLICATIONS,
    Bf16Linear,
)
from marltui.learner.acceleration.trace import is_for_machine_code
from marltui.learner.models.stacked import is_opaque
from marltui.learner.torch_private import has_bf16_kernels, onednn_linear

# Below this, a call's overhead outweighs what the kernel saves.
LEAST_VALUES = 8192

_MINUS_ONE = torch.tensor(-1.0)


class FastMlp(nn.Sequential):
    onednn: bool

    def forward(self, values: Tensor) -> Tensor:
        if not is_opaque(values):
            return super().forward(values)  # type: ignore[no-any-return, no-untyped-call]
        layers = list(self)
        while layers:
            layer = layers.pop(0)
            if isinstance(layer, nn.Linear) and _suits_dense(layer, values):
                if squash := bool(layers) and type(layers[0]) is FastTanh:
                    layers.pop(0)
                values = self._dense(layer, values, squash)
            else:
                values = layer(values)
        return values

    def _dense(self, layer: nn.Linear, values: Tensor, squash: bool) -> Tensor:
        coarse = isinstance(layer, Bf16Linear) and layer.is_coarse_on(values)
        given = (x.bfloat16() if coarse else x for x in (values, layer.weight, layer.bias))
        outputs: Tensor = Dense.apply(*given, squash, self.onednn)  # type: ignore[no-untyped-call]
        return outputs.to(values.dtype)


class FastTanh(nn.Tanh):
    """Where it follows something other than a plain linear layer."""

    def forward(self, input: Tensor) -> Tensor:
        if is_opaque(input) and input.numel() >= LEAST_VALUES and not is_for_machine_code():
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
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, squash: bool, onednn: bool
    ) -> Tensor:
        # In bf16, the way through a sigmoid would round small values to nothing.
        if inputs.dtype == torch.bfloat16 or (onednn and _suits_onednn(inputs, weight.T)):
            outputs = onednn_linear(inputs, weight, bias, "tanh" if squash else "none")
        elif squash:
            assert bias is not None
            outputs = _tanh_of_half(torch.addmm(bias, inputs, weight.T, beta=2, alpha=2))
        else:
            outputs = nn.functional.linear(inputs, weight, bias)
        ctx.onednn = onednn
        ctx.save_for_backward(inputs, weight, outputs if squash else None)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, squashed = ctx.saved_tensors
        if squashed is not None:
            gradient = torch.ops.aten.tanh_backward(gradient, squashed)
        for_inputs, for_weight, for_bias, *_ = ctx.needs_input_grad
        if not for_weight:
            by_weight = None
        elif weight.is_contiguous():
            by_weight = product(gradient.T, inputs, ctx.onednn)
        else:  # laid out like the weight, or autograd would copy it
            by_weight = product(inputs.T, gradient, ctx.onednn).T
        return (
            product(gradient, weight, ctx.onednn) if for_inputs else None,
            by_weight,
            gradient.sum(0) if for_bias else None,
            None,
            None,
        )


def product(left: Tensor, right: Tensor, onednn: bool) -> Tensor:
    # A transposed left side is slow, or is copied, so that should be the smaller one.
    if not left.is_contiguous() and right.numel() < left.numel():
        return product(right.T, left.T, onednn).T
    return onednn_linear(left, right.T) if onednn and _suits_onednn(left, right) else left @ right


def _suits_dense(layer: nn.Linear, values: Tensor) -> bool:
    known = type(layer) is nn.Linear or (type(layer) is Bf16Linear and has_bf16_kernels())
    if is_for_machine_code() and not (isinstance(layer, Bf16Linear) and layer.is_coarse_on(values)):
        return False
    rows = len(values) if values.ndim == 2 and layer.bias is not None else 0
    return known and rows * max(layer.weight.shape) >= LEAST_VALUES


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    """Torch's own products in bf16 are oneDNN's already."""
    large = len(left) * right.numel() >= LEAST_MULTIPLICATIONS
    return large and left.dtype == torch.float32 and not is_for_machine_code()


def _tanh_of_half(doubled: Tensor) -> Tensor:
    """In place. tanh x = 2 sigmoid 2x - 1, and torch's sigmoid is several times as fast."""
    return torch.add(_MINUS_ONE.to(doubled.device), doubled.sigmoid_(), alpha=2, out=doubled)
