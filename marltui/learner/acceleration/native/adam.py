"""The rule for torch's fused Adam: one pass over each weight and its two moments."""

import math
from typing import Any

import torch
from torch import Tensor

from marltui.learner.acceleration.native.elementary import expm1
from marltui.learner.acceleration.native.ir import UncoveredError, Vector, where
from marltui.learner.acceleration.native.loops import as_operand, for_each
from marltui.learner.acceleration.native.program import Program


def fused_adam(
    program: Program,
    _: Any,
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    largest_squares: list[Tensor],
    steps: list[Tensor],
    *,
    lr: Any,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    found_inf: Tensor | None = None,
) -> None:
    if amsgrad or maximize or not beta1 * beta2 or weights[0].dtype != torch.float32:
        raise UncoveredError

    def corrections(step: Vector, lr: Vector) -> list[Vector]:
        first, second = (-expm1(step.to("float") * math.log(beta)) for beta in (beta1, beta2))
        return [lr.to("float") / first, 1 / second.intrinsic("sqrt")]

    def update(*given: Vector) -> list[Vector]:
        weight, mean, square, gradient, rate, scale, skipped = given
        gradient = weight.fma(weight_decay, gradient) if weight_decay else gradient
        new_mean = (gradient - mean).fma(1 - beta1, mean)
        new_square = (gradient * (1 - beta2)).fma(gradient, square * beta2)
        new_weight = weight - rate * new_mean / new_square.intrinsic("sqrt").fma(scale, eps)
        pairs = zip(given, (new_weight, new_mean, new_square), strict=False)
        return [where(skipped, old, new) for old, new in pairs]

    factors = [program.scratch((), torch.float32) for _ in range(2)]
    skipped = as_operand(0 if found_inf is None else found_inf, torch.float32)
    for *state, gradient, step in zip(weights, means, squares, gradients, steps, strict=True):
        for_each(program, factors, corrections, step, as_operand(lr, torch.float32))
        for_each(program, state, update, *state, gradient, *factors, skipped)
