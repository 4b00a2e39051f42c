"""The operations that work element by element, each with the arguments that torch gives it."""

import math
import operator
from collections.abc import Callable

from marltui.learner.acceleration.native import elementary
from marltui.learner.acceleration.native.elementary import exp, expm1, log1p, sigmoid
from marltui.learner.acceleration.native.ir import Operand, UncoveredError, Vector, where


def _scaled(x: Vector, factor: Vector | None) -> Vector:
    return x if factor is None else x * factor


def _clamp(x: Vector, min: Vector | None = None, max: Vector | None = None) -> Vector:
    x = x if min is None else x.maximum(min)
    return x if max is None else x.minimum(max)


def _lerp(start: Vector, end: Vector, weight: Vector) -> Vector:
    """From the nearer end, so that both ends are met exactly."""
    is_near = abs(weight) < 0.5
    return where(is_near, weight, weight - 1).fma(end - start, where(is_near, start, end))


def _softplus(x: Vector, beta: Operand = 1, threshold: Operand = 20) -> Vector:
    return where(x * beta > threshold, x, log1p(exp(x * beta)) / beta)


def _softplus_backward(gradient: Vector, x: Vector, beta: Vector, threshold: Vector) -> Vector:
    return where(x * beta > threshold, gradient, gradient * sigmoid(x * beta))


def _silu_backward(gradient: Vector, x: Vector) -> Vector:
    gate = sigmoid(x)
    return gradient * gate * x.fma(1 - gate, 1)


def _elu(x: Vector, alpha: Operand = 1, scale: Operand = 1, input_scale: Operand = 1) -> Vector:
    return where(x <= 0, expm1(x * input_scale) * alpha, x) * scale


def _elu_backward(
    gradient: Vector,
    alpha: Vector,
    scale: Vector,
    input_scale: Vector,
    is_result: Vector,
    x: Vector,
) -> Vector:
    below = where(is_result, x + alpha * scale, alpha * scale * exp(x * input_scale)) * input_scale
    return gradient * where(x > 0, scale, below)


def _sign(x: Vector) -> Vector:
    return x.like(x > 0) - x.like(x < 0)


def _remainder(x: Vector, y: Vector) -> Vector:
    if x.kind not in ("i32", "i64"):
        raise UncoveredError
    rest = x.binary("srem", where(y.equals(0) | y.equals(-1), 1, y))  # those two would trap
    return where(~rest.equals(0) & ~(rest < 0).equals(y < 0), rest + y, rest)


def _rounding(name: str) -> Callable[[Vector], Vector]:
    return lambda x: x.intrinsic(name) if x.is_float else x


# These compute in the type of their result.
FORMULAS: dict[str, Callable[..., Vector]] = {
    "abs": abs,
    "add": lambda x, y, alpha=None: x + _scaled(y, alpha),
    "addcdiv": lambda x, y, z, value=None: x + _scaled(y, value) / z,
    "addcmul": lambda x, y, z, value=None: _scaled(y, value).fma(z, x),
    "bitwise_and": operator.and_,
    "bitwise_not": operator.invert,
    "bitwise_or": operator.or_,
    "bitwise_xor": lambda x, y: x.binary("xor", y),
    "ceil": _rounding("ceil"),
    "clamp": _clamp,
    "clamp_max": Vector.minimum,
    "clamp_min": Vector.maximum,
    "div": operator.truediv,
    "elu": _elu,
    "elu_backward": _elu_backward,
    "floor": _rounding("floor"),
    "lerp": _lerp,
    "logical_and": operator.and_,
    "logical_not": operator.invert,
    "logical_or": operator.or_,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "maximum": Vector.maximum,
    "minimum": Vector.minimum,
    "mul": operator.mul,
    "neg": operator.neg,
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: where(x < 0, 0, x),
    "remainder": _remainder,
    "rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
    "rsub": lambda x, y, alpha=None: y - _scaled(x, alpha),
    "sgn": _sign,
    "sigmoid_backward": lambda gradient, y: gradient * (1 - y) * y,
    "sign": _sign,
    "silu": lambda x: x * sigmoid(x),
    "silu_backward": _silu_backward,
    "softplus": _softplus,
    "softplus_backward": _softplus_backward,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "sub": lambda x, y, alpha=None: x - _scaled(y, alpha),
    "tanh_backward": lambda gradient, y: gradient * (-y).fma(y, 1),
    "threshold_backward": lambda gradient, x, threshold: where(x <= threshold, 0, gradient),
    "where": where,
    **{
        name: getattr(elementary, name)
        for name in ("atanh", "erfc", "exp", "expm1", "log", "log1p", "sigmoid", "tanh")
    },
}
# These compute in the type that their arguments have in common.
COMPARISONS: dict[str, Callable[..., Vector]] = {
    "eq": Vector.equals,
    "ge": operator.ge,
    "gt": operator.gt,
    "isinf": lambda x: abs(x.to("double")).equals(math.inf),
    "isnan": Vector.is_nan,
    "le": operator.le,
    "lt": operator.lt,
    "ne": lambda x, y: ~x.equals(y),
}
POWERS: dict[float, Callable[[Vector], Vector]] = {
    -2: lambda x: 1 / (x * x),
    -1: FORMULAS["reciprocal"],
    -0.5: FORMULAS["rsqrt"],
    0.5: FORMULAS["sqrt"],
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
}
