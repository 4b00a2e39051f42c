"""One env's arithmetic as a graph of single numbers. Equal expressions are the same object."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np

Kind = Literal["float", "double", "i1"]
"""LLVM's names of types. Integers are doubles, and guards keep them where those are exact."""
Operand: TypeAlias = "Scalar | float"

_NUMPY: dict[Kind, Any] = {"float": np.float32, "double": np.float64, "i1": np.bool_}
_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "fadd": np.add,
    "fsub": np.subtract,
    "fmul": np.multiply,
    "fdiv": np.divide,
    "fneg": np.negative,
    "fcmp olt": np.less,
    "fcmp ole": np.less_equal,
    "fcmp oeq": np.equal,
    "xor": np.logical_xor,
    "cast": lambda x: x,
    "fma": lambda x, y, z: float(x) * float(y) + float(z),
    "atan": np.arctan,
    **{x: getattr(np, x) for x in ("sqrt", "fabs", "floor", "trunc", "rint")},
    **{x: getattr(np, x) for x in ("sin", "cos", "exp", "log")},
}


@dataclass(eq=False, slots=True)
class Scalar:
    operation: str
    kind: Kind
    operands: tuple["Scalar", ...] = ()
    detail: Any = None
    """A constant's value, or an input's place."""

    def __add__(self, other: Operand) -> "Scalar":
        if self.kind == "i1":
            return self | other
        other = self.like(other)
        nothing = self.like(-0.0)  # adding 0 would turn -0 into 0
        if nothing in (self, other):
            return self if other is nothing else other
        return apply("fadd", self, other)

    def __sub__(self, other: Operand) -> "Scalar":
        other = self.like(other)
        return self if other is self.like(0) else apply("fsub", self, other)

    def __mul__(self, other: Operand) -> "Scalar":
        if self.kind == "i1":
            return self & other
        other = self.like(other)
        if self.is_(1) or other.is_(1):
            return self if other.is_(1) else other
        return apply("fmul", self, other)

    def __truediv__(self, other: Operand) -> "Scalar":
        return self if self.like(other).is_(1) else apply("fdiv", self, self.like(other))

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> "Scalar":
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Scalar":
        return self.like(other) / self

    def __neg__(self) -> "Scalar":
        return apply("fneg", self)

    def __abs__(self) -> "Scalar":
        return apply("fabs", self)

    def __and__(self, other: Operand) -> "Scalar":
        return self if self is other else where(self, other, self.like(False))

    def __or__(self, other: Operand) -> "Scalar":
        return self if self is other else where(self, self.like(True), other)

    def __invert__(self) -> "Scalar":
        if self.operation == "xor" and self.operands[1].is_(1):
            return self.operands[0]
        return apply("xor", self, self.like(True))

    def __lt__(self, other: Operand) -> "Scalar":
        return _compare("olt", self, self.like(other))

    def __le__(self, other: Operand) -> "Scalar":
        return _compare("ole", self, self.like(other))

    def __gt__(self, other: Operand) -> "Scalar":
        return self.like(other) < self

    def __ge__(self, other: Operand) -> "Scalar":
        return self.like(other) <= self

    def equals(self, other: Operand) -> "Scalar":
        return _compare("oeq", self, self.like(other))

    def is_(self, value: float) -> bool:
        return self.operation == "constant" and bool(self.detail == value)

    def like(self, other: Operand) -> "Scalar":
        if not isinstance(other, Scalar):
            return constant(other, self.kind)
        return other if other.kind == self.kind else other.to(self.kind)

    def to(self, kind: Kind) -> "Scalar":
        if kind == self.kind:
            return self
        widened = self.operation == "cast" and (self.kind == "double" or kind == "i1")
        if widened and self.operands[0].kind == kind:
            return self.operands[0]
        return ~self.equals(0) if kind == "i1" else apply("cast", self, kind=kind)


def constant(value: float, kind: Kind) -> Scalar:
    return _constant(float(value).hex(), kind)  # as text, so that NaN is NaN and -0 isn't 0


@cache
def _constant(text: str, kind: Kind) -> Scalar:
    with np.errstate(all="ignore"):
        value = float(_NUMPY[kind](float.fromhex(text)))
    return Scalar("constant", kind, detail=value) if value.hex() == text else constant(value, kind)


@cache
def given(source: str, row: int, kind: Kind) -> Scalar:
    """Returns an input of the kernel."""
    return Scalar("given", kind, detail=(source, row))


def apply(operation: str, *operands: Scalar, kind: Kind | None = None) -> Scalar:
    return _apply(operation, kind or operands[-1].kind, *operands)


@cache
def _apply(operation: str, kind: Kind, *operands: Scalar) -> Scalar:
    if operation in _ON_CONSTANTS and {x.operation for x in operands} == {"constant"}:
        with np.errstate(all="ignore"):
            values = (_NUMPY[x.kind](x.detail) for x in operands)
            return constant(_ON_CONSTANTS[operation](*values), kind)
    return Scalar(operation, kind, operands)


def where(condition: Scalar, one: Operand, other: Operand) -> Scalar:
    model = one if isinstance(one, Scalar) else other
    assert isinstance(model, Scalar), "one of them says what kind the result is"
    condition, one, other = condition.to("i1"), model.like(one), model.like(other)
    if condition.operation == "constant" or one is other:
        return other if condition.is_(0) else one
    if model.kind == "i1" and one.is_(1) and other.is_(0):
        return condition
    return apply("select", condition, one, other)


def in_any_env(flag: Scalar) -> Scalar:
    """This is the one operation that looks at other envs. Its result is the same in all."""
    return apply("any", flag)


def in_order(results: Iterable[Scalar], known: Container[Scalar] = ()) -> list[Scalar]:
    """Lists what the results need, each after its operands. Depth first keeps few of them live."""
    ordered: dict[Scalar, None] = {}
    stack = [x for x in results if x not in known][::-1]
    while stack:
        for operand in stack[-1].operands:
            if operand not in ordered and operand not in known:
                stack.append(operand)
                break
        else:
            ordered[stack.pop()] = None
    return list(ordered)


def with_state(scalar: Scalar, rows: Mapping[int, Scalar]) -> Scalar:
    """Returns the expression with these scalars in the place of some of the state's rows."""
    new: dict[Scalar, Scalar] = {}
    for x in in_order([scalar]):
        if x.operation == "given" and x.detail[0] == "state":
            new[x] = rows.get(x.detail[1], x)
        else:
            operands = map(new.__getitem__, x.operands)
            new[x] = apply(x.operation, *operands, kind=x.kind) if x.operands else x
    return new[scalar]


def rows_read_by(results: Iterable[Scalar]) -> set[int]:
    inputs = (x.detail for x in in_order(results) if x.operation == "given")
    return {row for source, row in inputs if source == "state"}


def _compare(how: str, one: Scalar, other: Scalar) -> Scalar:
    kind: Kind = "float" if one.kind == "i1" else one.kind
    return apply(f"fcmp {how}", one.to(kind), other.to(kind), kind="i1")
