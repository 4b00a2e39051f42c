"""What each of torch's operations does to single numbers, by its name in ATen.

A rule gives what torch gives, up to rounding, also for infinities and NaNs. One that does so only
for some operands says which in `DOMAINS` or `needs_float32`.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

import torch

from marltui.learner.envs.compiled.kernel import ROUNDING
from marltui.learner.envs.compiled.obstacle import ObstacleError
from marltui.learner.envs.compiled.scalars import Scalar, apply, given, where

sqrt, floor, trunc = (partial(apply, name) for name in ("sqrt", "floor", "trunc"))
_sin, _cos, _exp, _log, _atan = (partial(apply, x) for x in ("sin", "cos", "exp", "log", "atan"))
_SERIES = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "hypot"),
    *("exp", "log", "log1p", "logaddexp", "tanh", "sigmoid", "pow"),
)
"""Torch's results for these may be off in the last bit, each library's in its own way."""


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
    x = x if low is None else where((x < low) | isnan(low), low, x)
    return x if high is None else where((x > high) | isnan(high), high, x)


def _divide(x: Scalar, y: Scalar, rounding_mode: str | None = None) -> Scalar:
    if rounding_mode == "floor":
        return _floor_divide(x, y)
    return trunc(x / y) if rounding_mode else x / y


def _fmod(x: Scalar, y: Scalar) -> Scalar:
    rest = _precisely(lambda x, y: x - y * trunc(x / y))(x, y)
    return where(abs(x) < abs(y), x, where(rest.equals(0), x * 0, rest))


def _remainder(x: Scalar, y: Scalar) -> Scalar:
    rest = _fmod(x, y)
    return where(_differ_in_sign(rest, y), rest + y, rest)


def _floor_divide(x: Scalar, y: Scalar) -> Scalar:
    """Works from the remainder, as Python does. So 1.0 // 0.1 is 9, though 1.0 / 0.1 is 10."""
    rest = _fmod(x, y)
    quotient = (x - rest) / y - _differ_in_sign(rest, y)
    whole = floor(quotient) + (quotient - floor(quotient) > 0.5)
    return where(y.equals(0), x / y, where(quotient.equals(0), x / y * 0, whole))


def _differ_in_sign(rest: Scalar, y: Scalar) -> Scalar:
    return ~rest.equals(0) & apply("xor", rest < 0, y < 0)


def _has_small_quotient(x: Scalar, y: Scalar, rounding_mode: str | None = "floor") -> Scalar:
    """A double then holds the product of the quotient and `y` exactly."""
    if rounding_mode != "floor":
        return x.like(1).to("i1")
    return ~(abs(x / y) > 2**28) | y.equals(0) | abs(x).equals(math.inf)


def _is_small_whole(y: Scalar) -> bool:
    return y.operation == "constant" and y.detail in range(9)


def _power(x: Scalar, y: Scalar) -> Scalar:
    if _is_small_whole(y):
        return _precisely(lambda x: reduce(operator.mul, [x] * int(y.detail), x.like(1)))(x)
    is_one = y.equals(0) | x.equals(1) | (x.equals(-1) & ~isnan(y))
    size = where(is_one, 1, _precisely(lambda x, y: _exp(y * _log(abs(x))))(x, y))
    is_whole = floor(y).equals(y)
    signed = where(_has_a_minus(x) & is_whole & ~floor(y / 2).equals(y / 2), -size, size)
    return where((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)


def _has_a_minus(x: Scalar) -> Scalar:
    return (x < 0) | (1 / x < 0)


def _atan2(y: Scalar, x: Scalar) -> Scalar:
    below, behind = _has_a_minus(y), _has_a_minus(x)
    level = where(y.equals(0), y, _sign(y) * _sign(x))
    angle = _atan(where(abs(y).equals(abs(x)), level, y / x))  # 0 / 0, and ∞ / ∞
    return where(behind, angle + where(below, -math.pi, x.like(math.pi)), angle)


def _log1p(x: Scalar) -> Scalar:
    return where(abs(x) < 1e-6, x - x * x / 2, _log(1 + x))


def _logaddexp(x: Scalar, y: Scalar) -> Scalar:
    gap = where(x.equals(y), 0, abs(x - y))  # two infinities are no distance apart
    return maximum(x, y) + _precisely(lambda gap: _log1p(_exp(-gap)))(gap)


def _lerp(start: Scalar, end: Scalar, weight: Scalar) -> Scalar:
    """Works from the nearer end, as torch does."""
    is_near = abs(weight) < 0.5
    share, base = where(is_near, weight, weight - 1), where(is_near, start, end)
    return apply("fma", share, end - start, base)


def _hypot(x: Scalar, y: Scalar) -> Scalar:
    return where(abs(x).equals(math.inf) | abs(y).equals(math.inf), math.inf, sqrt(x * x + y * y))


def _round(x: Scalar, decimals: int = 0) -> Scalar:
    scale = x.like(10 ** abs(decimals))
    if decimals < 0:
        return apply("rint", x / scale) * scale
    return apply("rint", x * scale) / scale


def _add_multiple(x: Scalar, y: Scalar, times: "Scalar | float" = 1, alpha: float = 1) -> Scalar:
    factor = x.like(times) * alpha
    return x + y * factor if x.kind == "i1" or factor.is_(1) else apply("fma", y, factor, x)


def _subtract(x: Scalar, y: Scalar, times: "Scalar | float" = 1, alpha: float = 1) -> Scalar:
    factor = x.like(times) * alpha
    return x - y if factor.is_(1) else apply("fma", y, -factor, x)


def _nan_to_num(x: Scalar, *replacements: Scalar | None) -> Scalar:
    largest = torch.finfo(torch.float if x.kind == "float" else torch.double).max
    nan, high, low = (*replacements, None, None, None)[:3]
    own = where(x.equals(math.inf), high or largest, where(x.equals(-math.inf), low or -largest, x))
    return where(isnan(x), nan or 0, own)


POINTWISE: dict[str, Callable[..., Scalar]] = {
    "add": _add_multiple,
    "sub": _subtract,
    "rsub": lambda x, y, *factor, **named: _subtract(y, x, *factor, **named),
    "mul": operator.mul,
    "div": _divide,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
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
    "round": _round,
    "maximum": maximum,
    "minimum": minimum,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "relu": lambda x: _clamp(x, x.like(0)),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "nan_to_num": _nan_to_num,
    "lerp": _lerp,
    "sin": _precisely(_sin),
    "cos": _precisely(_cos),
    "tan": _precisely(lambda x: _sin(x) / _cos(x)),
    "asin": _precisely(lambda x: _atan(x / sqrt(1 - x * x))),
    "acos": _precisely(lambda x: 2 * _atan(sqrt((1 - x) / (1 + x)))),
    "atan": _precisely(_atan),
    "atan2": _precisely(_atan2),
    "hypot": _precisely(_hypot),
    "exp": _precisely(_exp),
    "log": _precisely(_log),
    "log1p": _precisely(_log1p),
    "logaddexp": _logaddexp,
    "tanh": _precisely(lambda x: where(abs(x) < 1e-4, x, 1 - 2 / (_exp(2 * x) + 1))),
    "sigmoid": _precisely(lambda x: 1 / (1 + _exp(-x))),
}
ON_INTEGERS: dict[str, Callable[..., Scalar]] = {
    "div": lambda x, y, rounding_mode: apply(rounding_mode, x / y),
    "floor_divide": lambda x, y: floor(x / y),
    "remainder": lambda x, y: x - y * floor(x / y),
    "fmod": lambda x, y: x - y * trunc(x / y),
}
"""On integers, these replace the rules above. A guard on every integer catches a division by 0."""
DOMAINS: dict[str, Callable[..., Scalar]] = {
    **dict.fromkeys(["floor_divide", "remainder", "fmod"], _has_small_quotient),
    "div": partial(_has_small_quotient, rounding_mode=None),
}
"""The floats for which a rule is exact."""


def with_rounding(name: str, result: Scalar) -> Scalar:
    """Multiplies by an input that is 1, except when the audit tries what the last bit can do."""
    if name not in _SERIES or result.kind != "float" or result.operation == "constant":
        return result
    return result * given("rounding", _SERIES.index(name) % ROUNDING.shape[0], "float")


def needs_float32(name: str, operands: Sequence[object], options: Mapping[str, object]) -> bool:
    """True for a rule that is exact only because it works in a wider type."""
    if name == "pow" and isinstance(y := operands[1], Scalar) and _is_small_whole(y):
        return False
    rounds_down = name in ("floor_divide", "remainder", "fmod") or "floor" in options.values()
    return rounds_down or name in _SERIES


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
"""These operations give flags, and compare in their operands' type."""
_LOGICAL: dict[str, Callable[..., Scalar]] = {
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "xor": partial(apply, "xor"),
}
LOGICAL = {f"{kind}_{name}": x for kind in ("logical", "bitwise") for name, x in _LOGICAL.items()}


def _total(values: Sequence[Scalar]) -> Scalar:
    return reduce(operator.add, values, values[0].like(0))


def _norm(values: Sequence[Scalar], ord: float | None = 2) -> Scalar:
    if ord == 2:
        first, *others = values  # torch rounds once for each term, and stiff joints can tell
        return sqrt(reduce(lambda total, x: apply("fma", x, x, total), others, first * first))
    if ord in (math.inf, -math.inf):
        return reduce(maximum if ord == math.inf else minimum, map(abs, values))
    if not ord:
        return _total([x.like(x.to("i1")) for x in values])
    if ord == 1:
        return _total([*map(abs, values)])
    if values[0].kind != "float":
        raise ObstacleError(f"a norm of order {ord} is supported only in float32")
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

REARRANGING = {"clone", "cat", "stack", "repeat", "flip", "roll", "_unsafe_view", "unsafe_split"}
"""These operations only move their operands' numbers about."""
SHAPE_ONLY = {
    *(f"{name}_like" for name in ("zeros", "ones", "full", "empty")),
    *(f"new_{name}" for name in ("zeros", "ones", "full", "empty", "empty_strided")),
}
