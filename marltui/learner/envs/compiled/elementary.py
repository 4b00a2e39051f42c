"""sin, cos, exp, log and atan from arithmetic alone, in doubles, for results in float32.

The C library's take one number at a time, and a GPU has no C library.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from marltui.learner.envs.compiled.scalars import Scalar, apply, where

_TURNS_A_RADIAN = "28be60db9391054a7f09d5f47d4d377036d8a5664f10e4107"
"""1 / 2π, in hexadecimal digits after the point."""
_PIECES = [int(_TURNS_A_RADIAN[n : n + 7], 16) / 16 ** (n + 7) for n in range(0, 49, 7)]


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    *lower, highest = coefficients
    return reduce(lambda total, each: total * x + each, reversed(lower), x.like(highest))


def _half_turns(x: Scalar) -> Scalar:
    """Returns x / π, less an even number. Each product is exact for a float32, however large."""
    products: list[Scalar] = [x * piece for piece in _PIECES]
    first, *others = (each - apply("rint", each) for each in products)
    return reduce(Scalar.__add__, others, first) * 2


def _sine_of(half_turns: Scalar) -> Scalar:
    whole = apply("rint", half_turns)
    rest, odd = (half_turns - whole) * math.pi, whole - 2 * apply("floor", whole * 0.5)
    series = [(-1) ** n / math.factorial(2 * n + 1) for n in range(9)]
    return (1 - 2 * odd) * rest * _polynomial(rest * rest, series)


def _exp(x: Scalar) -> Scalar:
    power = apply("rint", x * (1 / math.log(2)))
    series = [1 / math.factorial(n) for n in range(11)]
    result = _polynomial(x - power * math.log(2), series) * apply("two_to", power)
    return where(x > 709, math.inf, where(x < -708, 0, result))


def _log(x: Scalar) -> Scalar:
    power = apply("exponent", x * math.sqrt(2))
    mantissa = x * apply("two_to", -power)
    ratio = (mantissa - 1) / (mantissa + 1)
    result = ratio * _polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(8)])
    result = where(x.equals(math.inf), x, result + power * math.log(2))
    return where(x > 0, result, where(x.equals(0), -math.inf, x.like(math.nan)))


def _atan(x: Scalar) -> Scalar:
    x = where(x > 1e30, 1e30, where(x < -1e30, -1e30, x))
    for _ in range(3):  # each halves the angle
        x = x / (1 + apply("sqrt", 1 + x * x))
    return x * _polynomial(x * x, [8 * (-1) ** n / (2 * n + 1) for n in range(8)])


DEFINITIONS: dict[str, Callable[[Scalar], Scalar]] = {
    "sin": lambda x: where(x.equals(0), x, _sine_of(_half_turns(x))),
    "cos": lambda x: _sine_of(_half_turns(x) + 0.5),
    "exp": _exp,
    "log": _log,
    "atan": _atan,
}
