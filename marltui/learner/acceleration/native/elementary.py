"""exp, log, tanh and the like on vectors of float32, to within a few units in the last place."""

import math
from collections.abc import Sequence
from functools import cache, reduce

import numpy as np

from marltui.learner.acceleration.native.ir import UncoveredError, Vector, where

_ROUNDER = 1.5 * 2**23  # added to a float, it leaves the nearest integer in the lowest bits
_LOG_TWO_HIGH = round(math.log(2) * 512) / 512  # few enough bits for exact products
_LEAST_EXPONENT, _MOST_EXPONENT = -86.5, 89.0


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    *lower, highest = coefficients
    return reduce(lambda total, each: total.fma(x, each), reversed(lower), x.like(highest))


def _split(x: Vector) -> tuple[Vector, Vector]:
    """Returns s and q such that exp x = 2 s (1 + q), where s is a power of two."""
    _require_float32(x)
    shifted = x.fma(1 / math.log(2), _ROUNDER + 126)
    power = shifted - (_ROUNDER + 126)
    rest = power.fma(_LOG_TWO_HIGH - math.log(2), power.fma(-_LOG_TWO_HIGH, x))
    half = shifted.converted("bitcast", "i32").binary("shl", 23).converted("bitcast", "float")
    return half, rest * _polynomial(rest, [1 / math.factorial(n) for n in range(1, 8)])


def exp(x: Vector) -> Vector:
    half, rest = _split(x.clamp(_LEAST_EXPONENT, _MOST_EXPONENT))
    return where(x < _LEAST_EXPONENT, 0, half.fma(rest, half) * 2)


def expm1(x: Vector) -> Vector:
    half, rest = _split(x.clamp(_LEAST_EXPONENT, _MOST_EXPONENT))
    return half.fma(rest, half - 0.5) * 2


def tanh(x: Vector) -> Vector:
    half, rest = _split((x + x).clamp(-20, 20))
    less = half.fma(rest, half - 0.5)
    return less / (less + 1)


def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(-x))


def log(x: Vector) -> Vector:
    _require_float32(x)
    is_tiny = x < 2**-126
    bits = where(is_tiny, x * 2**24, x).converted("bitcast", "i32")
    power = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))).binary("ashr", 23)
    mantissa = (bits - power.binary("shl", 23)).converted("bitcast", "float")
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(5)])
    result = where(is_tiny, power - 24, power).to("float").fma(math.log(2), series)
    odd = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, odd)


def log1p(x: Vector) -> Vector:
    """The factor makes up for the rounding of 1 + x."""
    total = 1 + x
    return where(total.equals(1) | x.equals(math.inf), x, log(total) * (x / (total - 1)))


def atanh(x: Vector) -> Vector:
    size = abs(x)
    return (0.5 * log1p((size + size) / (1 - size))).intrinsic("copysign", x)


def erfc(x: Vector) -> Vector:
    t = 1 / abs(x).fma(0.5, 1)
    tail = t * _polynomial(t - 0.5, _erfc_series()) * exp(-x * x)
    return where(x < 0, 2 - tail, tail)


@cache
def _erfc_series() -> list[float]:
    """Of erfc z · exp z² / t, in powers of t - ½, where t = 1 / (1 + z/2). It is nearly flat."""

    def flat(offset: float) -> float:
        z = 2 / (offset + 0.5) - 2
        return math.erfc(z) * math.exp(z * z) / (offset + 0.5)

    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(flat), 10, [-0.35, 0.5])
    return [float(x) for x in fit.convert(kind=np.polynomial.Polynomial).coef]


def _require_float32(x: Vector) -> None:
    if x.kind != "float":
        raise UncoveredError
