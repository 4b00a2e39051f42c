"""sin, exp, log and atan from arithmetic alone, in double precision.

The C library's take one number at a time, and a GPU has no C library.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from marltui.learner.envs.compiled.scalars import Scalar, apply, where


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    *lower, highest = coefficients
    return reduce(lambda total, each: total * x + each, reversed(lower), x.like(highest))


def _sin(x: Scalar) -> Scalar:
    half_turns = apply("rint", x * (1 / math.pi))
    rest, odd = x - half_turns * math.pi, half_turns - 2 * apply("floor", half_turns * 0.5)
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
    "sin": _sin,
    "exp": _exp,
    "log": _log,
    "atan": _atan,
}
