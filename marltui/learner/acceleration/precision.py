"""Large products in bf16. Weights, sums of gradients and everything else stay in fp32."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from marltui.learner.torch_private import has_bf16_kernels, processor_has_bf16

Precision = Literal["fp32", "tf32", "bf16"]

# Below these, converting costs more than the product saves. So a policy's outputs are never coarse.
LEAST_ROWS, LEAST_WIDTH = 64, 128
LEAST_IMAGES = 16
# Below this, a call to oneDNN costs more than it saves, in either precision.
LEAST_MULTIPLICATIONS = 2**22


def best_precision(device: str) -> Precision:
    """On a GPU, small networks wait for kernels to start, and converting would add more of them."""
    if device.startswith("cuda"):
        return "tf32"
    return "bf16" if processor_has_bf16() else "fp32"


def allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


class Bf16Linear(nn.Linear):
    def is_coarse_on(self, input: Tensor) -> bool:
        rows, widths = input.shape[:-1].numel(), (self.in_features, self.out_features)
        is_large = rows * math.prod(widths) >= LEAST_MULTIPLICATIONS
        return is_large and rows >= LEAST_ROWS and min(widths) >= LEAST_WIDTH

    def forward(self, input: Tensor) -> Tensor:
        if not self.is_coarse_on(input):
            return super().forward(input)
        sums = nn.functional.linear(coarse(input), coarse(self.weight)).bfloat16().float()
        return sums if self.bias is None else sums + self.bias


class Bf16Conv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if len(input) < LEAST_IMAGES:
            return super().forward(input)
        bias = None if self.bias is None else coarse(self.bias)
        sums: Tensor = self._conv_forward(coarse(input), coarse(self.weight), bias)
        return sums.bfloat16().float()


def coarse(values: Tensor) -> Tensor:
    """A processor with no bf16 kernels is far quicker with the same rounded values in fp32."""
    rounded = values.bfloat16()
    return rounded.float() if values.is_cpu and not has_bf16_kernels() else rounded
