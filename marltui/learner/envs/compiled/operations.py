"""What each of torch's operations does to single numbers, by its name in ATen."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from marltui.learner.envs.compiled.scalars import Scalar, apply, where

sqrt, floor, trunc = (partial(apply, name) for name in ("sqrt", "floor", "trunc"))
_sin, _exp, _log, _atan = (partial(apply, name) for name in ("sin", "exp", "log", "atan"))


def _precisely(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    return lambda *operands: function(*(x.to("double") for x in operands)).to(operands[0].kind)


def isnan(x: Scalar) -> Scalar:
    return ~x.equals(x)


def maximum(one: Scalar, other: Scalar) -> Scalar:
    return where((one > other) | isnan(one), one, other)


def minimum(one: Scalar, other: Scalar) -> Scalar:
    return where((one < other) | isnan(one), one, other)


def _sign(x: Scalar) -> Scalar:
    return x.like(x > 0) - (x < 0)


def _clamp(x: Scalar, low: Scalar | None = None, high: Scalar | None = None) -> Scalar:
    x = x if low is None else where(x < low, low, x)
    return x if high is None else where(x > high, high, x)


def _divide(x: Scalar, y: Scalar, rounding_mode: str | None = None) -> Scalar:
    return apply(rounding_mode, x.to("double") / y).to(x.kind) if rounding_mode else x / y


def _power(x: Scalar, y: Scalar) -> Scalar:
    if y.operation == "constant" and y.detail in range(9):
        return reduce(operator.mul, [x] * int(y.detail), x.like(1))
    if y.is_(0.5):
        return sqrt(x)
    is_one = y.equals(0) | x.equals(1) | (x.equals(-1) & ~isnan(y))
    size = where(is_one, 1, _precisely(lambda x, y: _exp(y * _log(abs(x))))(x, y))
    is_whole = floor(y).equals(y)
    signed = where(_has_a_minus(x) & is_whole & ~floor(y / 2).equals(y / 2), -size, size)
    return where((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)


def _has_a_minus(x: Scalar) -> Scalar:
    return (x < 0) | (1 / x < 0)


def _atan2(y: Scalar, x: Scalar) -> Scalar:
    below, behind = _has_a_minus(y), _has_a_minus(x)
    angle = _atan(where(abs(y).equals(abs(x)), _sign(y) * _sign(x), y / x))  # 0 / 0, and ∞ / ∞
    return where(behind, angle + where(below, -math.pi, x.like(math.pi)), angle)


def _log1p(x: Scalar) -> Scalar:
    return where(abs(x) < 1e-6, x - x * x / 2, _log(1 + x))


def _logaddexp(x: Scalar, y: Scalar) -> Scalar:
    return maximum(x, y) + _precisely(lambda gap: _log1p(_exp(-gap)))(abs(x - y))


def _nan_to_num(x: Scalar, *replacements: Scalar | None) -> Scalar:
    largest = torch.finfo(torch.float if x.kind == "float" else torch.double).max
    nan, high, low = (*replacements, None, None, None)[:3]
    x = where(x.equals(math.inf), high or largest, where(x.equals(-math.inf), low or -largest, x))
    return where(isnan(x), nan or 0, x)


POINTWISE: dict[str, Callable[..., Scalar]] = {
    "add": lambda x, y, times=1, alpha=1: x + y * times * alpha,
    "sub": lambda x, y, times=1, alpha=1: x - y * times * alpha,
    "rsub": lambda x, y, times=1, alpha=1: y - x * times * alpha,
    "mul": operator.mul,
    "div": _divide,
    "floor_divide": partial(_divide, rounding_mode="floor"),
    "remainder": _precisely(lambda x, y: x - y * floor(x / y)),
    "fmod": _precisely(lambda x, y: x - y * trunc(x / y)),
    "neg": operator.neg,
    "abs": abs,
    "sign": _sign,
    "reciprocal": lambda x: 1 / x,
    "sqrt": sqrt,
    "rsqrt": lambda x: 1 / sqrt(x),
    "pow": _power,
    "floor": floor,
    "ceil": lambda x: -floor(-x),
    "trunc": trunc,
    "round": lambda x, decimals=0: apply("rint", x * 10**decimals) / 10**decimals,
    "maximum": maximum,
    "minimum": minimum,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "relu": lambda x: _clamp(x, x.like(0)),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "nan_to_num": _nan_to_num,
    "lerp": lambda start, end, weight: start + weight * (end - start),
    "sin": _precisely(_sin),
    "cos": _precisely(lambda x: _sin(x + math.pi / 2)),
    "tan": _precisely(lambda x: _sin(x) / _sin(x + math.pi / 2)),
    "asin": _precisely(lambda x: _atan(x / sqrt(1 - x * x))),
    "acos": _precisely(lambda x: 2 * _atan(sqrt((1 - x) / (1 + x)))),
    "atan": _precisely(_atan),
    "atan2": _precisely(_atan2),
    "hypot": _precisely(lambda x, y: sqrt(x * x + y * y)),
    "exp": _precisely(_exp),
    "log": _precisely(_log),
    "log1p": _precisely(_log1p),
    "logaddexp": _logaddexp,
    "tanh": _precisely(lambda x: 1 - 2 / (_exp(2 * x) + 1)),
    "sigmoid": _precisely(lambda x: 1 / (1 + _exp(-x))),
}
TESTS: dict[str, Callable[..., Scalar]] = {
    "eq": Scalar.equals,
    "ne": lambda x, y: ~x.equals(y),
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "isnan": isnan,
    "isinf": lambda x: abs(x).equals(math.inf),
}
"""They give flags, and compare in their operands' type."""
_LOGICAL: dict[str, Callable[..., Scalar]] = {
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "xor": partial(apply, "xor"),
}
LOGICAL = {f"{kind}_{name}": x for kind in ("logical", "bitwise") for name, x in _LOGICAL.items()}


def _total(values: Sequence[Scalar]) -> Scalar:
    return reduce(operator.add, values)


def _norm(values: Sequence[Scalar], ord: float | None = 2) -> Scalar:
    if ord == 2:
        first, *others = values  # torch rounds once for each term, and stiff joints can tell
        return sqrt(reduce(lambda total, x: apply("fma", x, x, total), others, first * first))
    if ord in (math.inf, -math.inf):
        return reduce(maximum if ord == math.inf else minimum, map(abs, values))
    if not ord:
        return _total([x.like(x.to("i1")) for x in values])
    order = values[0].like(ord)
    return _power(_total([_power(abs(x), order) for x in values]), 1 / order)


def _place_of_best(beats: Callable[[Scalar, Scalar], Scalar], values: Sequence[Scalar]) -> Scalar:
    best, place = values[0], values[0].like(0)
    for number, x in enumerate(values[1:], 1):
        better = (beats(x, best) | isnan(x)) & ~isnan(best)
        best, place = where(better, x, best), where(better, number, place)
    return place


REDUCTIONS: dict[str, Callable[..., Scalar]] = {
    "sum": _total,
    "prod": partial(reduce, operator.mul),
    "mean": lambda values: _total(values) / len(values),
    "linalg_vector_norm": _norm,
    "amax": partial(reduce, maximum),
    "amin": partial(reduce, minimum),
    "argmax": partial(_place_of_best, operator.gt),
    "argmin": partial(_place_of_best, operator.lt),
    "any": partial(reduce, operator.or_),
    "all": partial(reduce, operator.and_),
}

REARRANGING = {
    *("clone", "cat", "stack", "repeat", "flip", "roll", "_unsafe_view", "unsafe_split"),
}
"""They only move their operands' numbers about."""
SHAPE_ONLY = {
    *(f"{name}_like" for name in ("zeros", "ones", "full", "empty")),
    *(f"new_{name}" for name in ("zeros", "ones", "full", "empty", "empty_strided")),
}


def _extreme(name: str, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    values = getattr(x, f"a{name}")(() if dim is None else dim, keepdim)
    return values if dim is None else (values, getattr(x, f"arg{name}")(dim, keepdim))


def _product(x: Tensor, y: Tensor) -> Tensor:
    return (x[..., None] * y[..., None, :, :]).sum(-2)


def _distances(x: Tensor, y: Tensor, p: float = 2, _mode: int | None = None) -> Tensor:
    return torch.linalg.vector_norm(x[..., None, :] - y[..., None, :, :], p, -1)  # type: ignore[no-any-return]


def _sorted(x: Tensor, dim: int = -1, descending: bool = False, **_: Any) -> tuple[Tensor, Tensor]:
    """Each number's rank is how many come before it."""
    x = x.movedim(dim, -1)
    one, other, places = x[..., None], x[..., None, :], torch.arange(x.shape[-1])
    before = (other > one if descending else other < one) | (
        (other == one) & (places < places[:, None])
    )
    order = ((before.sum(-1)[..., None] == places) * places[:, None]).sum(-2)
    return x.gather(-1, order).movedim(-1, dim), order.movedim(-1, dim)


def _top(x: Tensor, k: int, dim: int = -1, largest: bool = True, _sort: bool = True) -> Any:
    return tuple(each.narrow(dim, 0, k) for each in _sorted(x, dim, largest))


def _variance(
    x: Tensor, dim: Any = None, correction: float | None = 1, keepdim: bool = False
) -> Tensor:
    mean = x.mean(dim, keepdim=True)
    freedom = x.numel() // mean.numel() - (1 if correction is None else correction)
    return (x - mean).square().sum(dim, keepdim=keepdim) / freedom


def _softmax(x: Tensor, dim: int, _widen: bool) -> Tensor:
    weights = (x - x.amax(dim, keepdim=True)).exp()
    return weights / weights.sum(dim, keepdim=True)


def _running_sums(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    sums = [x.narrow(dim, 0, n + 1).sum(dim, dtype=dtype) for n in range(x.shape[dim])]
    return torch.stack(sums, dim)


COMPOSITE: dict[str, Callable[..., Any]] = {
    "max": partial(_extreme, "max"),
    "min": partial(_extreme, "min"),
    "mm": _product,
    "bmm": _product,
    "addmm": lambda bias, x, y, beta=1, alpha=1: beta * bias + alpha * _product(x, y),
    "mv": lambda x, y: (x * y).sum(-1),
    "dot": lambda x, y: (x * y).sum(),
    "_cdist_forward": _distances,
    "_euclidean_dist": _distances,
    "sort": _sorted,
    "topk": _top,
    "var": _variance,
    "std": lambda *arguments, **options: _variance(*arguments, **options).sqrt(),
    "_softmax": _softmax,
    "cumsum": _running_sums,
    "_is_all_true": torch.all,
    "_is_any_true": torch.any,
}
"""In terms of the others, on whole tensors."""
