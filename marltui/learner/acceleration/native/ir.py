"""Writing one function of vector arithmetic in LLVM's text."""

import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np
import torch

from marltui.learner.machine_code import target_for

KINDS = {
    torch.bool: "i1",
    torch.uint8: "i8",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float32: "float",
    torch.float64: "double",
}
"""LLVM's name for each type that is covered."""
Operand: TypeAlias = "Vector | float"


class UncoveredError(Exception):
    """No rule covers the operation as it was called, so torch does it."""


@cache
def registers() -> tuple[int, int]:
    """How many vector registers this processor has, and how many floats each holds."""
    target = target_for(torch.device("cpu"))
    features = target.features.split(",")
    if "+avx512f" in features:
        return 32, 16
    return 16 if target.triple.startswith("x86") else 32, 8 if "+avx" in features else 4


@dataclass(frozen=True, eq=False)
class Vector:
    function: "Function"
    name: str
    kind: str
    width: int

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return f"<{self.width} x {self.kind}>"

    @property
    def is_float(self) -> bool:
        return self.kind[0] != "i"

    def __add__(self, other: Operand) -> "Vector":
        return self._arithmetic("or" if self.kind == "i1" else "add", other)

    def __sub__(self, other: Operand) -> "Vector":
        return self._arithmetic("sub", other)

    def __mul__(self, other: Operand) -> "Vector":
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Operand) -> "Vector":
        return self.binary("fdiv", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> "Vector":
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Vector":
        return self.like(other) / self

    def __neg__(self) -> "Vector":
        return self._made(f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> "Vector":
        return self.intrinsic("fabs") if self.is_float else where(self < 0, -self, self)

    def __and__(self, other: Operand) -> "Vector":
        return self.binary("and", other)

    def __or__(self, other: Operand) -> "Vector":
        return self.binary("or", other)

    def __invert__(self) -> "Vector":
        return self.binary("xor", 1 if self.kind == "i1" else -1)

    def __lt__(self, other: Operand) -> "Vector":
        return self._compare("lt", other)

    def __le__(self, other: Operand) -> "Vector":
        return self._compare("le", other)

    def __gt__(self, other: Operand) -> "Vector":
        return self._compare("gt", other)

    def __ge__(self, other: Operand) -> "Vector":
        return self._compare("ge", other)

    def equals(self, other: Operand) -> "Vector":
        return self._compare("eq", other)

    def is_nan(self) -> "Vector":
        return ~self.equals(self)

    def maximum(self, other: Operand) -> "Vector":
        """A NaN on either side is the result, as in torch."""
        return where((self > other) | self.is_nan(), self, other)

    def minimum(self, other: Operand) -> "Vector":
        return where((self < other) | self.is_nan(), self, other)

    def clamp(self, low: float, high: float) -> "Vector":
        return where(self > high, high, where(self < low, low, self))

    def fma(self, factor: Operand, term: Operand) -> "Vector":
        return self.intrinsic("fmuladd", factor, term) if self.is_float else self * factor + term

    def like(self, other: Operand) -> "Vector":
        if isinstance(other, Vector):
            return other.to(self.kind)
        return self.function.constant(other, self.kind, self.width)

    def to(self, kind: str) -> "Vector":
        if kind == self.kind:
            return self
        if kind == "i1":
            return ~self.equals(0)
        unsigned, wider = self.kind in ("i1", "i8"), size_of(kind) >= size_of(self.kind)
        if self.is_float and kind[0] == "i":  # a value out of range would be undefined
            whole = self.converted("fptosi", "i64")
            return whole._made(f"freeze {whole}").to(kind)
        if self.is_float:
            return self.converted("fpext" if wider else "fptrunc", kind)
        if kind[0] != "i":
            return self.converted("uitofp" if unsigned else "sitofp", kind)
        return self.converted(("zext" if unsigned else "sext") if wider else "trunc", kind)

    def converted(self, how: str, kind: str) -> "Vector":
        return self._made(f"{how} {self} to <{self.width} x {kind}>", kind)

    def binary(self, operation: str, other: Operand) -> "Vector":
        return self._made(f"{operation} {self}, {self.like(other).name}")

    def intrinsic(self, name: str, *others: Operand) -> "Vector":
        given = ", ".join(str(self.like(x)) for x in (self, *others))
        return self._made(f"call {self.type} @llvm.{name}({given})")

    def shuffled(self, lanes: Iterable[int], beyond: Operand = 0) -> "Vector":
        """Lanes past this vector's width are those of `beyond`."""
        chosen = self.function.constants(lanes, "i32")
        name = self.function.emit(f"shufflevector {self}, {self.like(beyond)}, {chosen}")
        return Vector(self.function, name, self.kind, chosen.width)

    def _arithmetic(self, operation: str, other: Operand) -> "Vector":
        return self.binary("f" * self.is_float + operation, other)

    def _compare(self, how: str, other: Operand) -> "Vector":
        sign = "" if how == "eq" else "u" if self.kind in ("i1", "i8") else "s"
        test = f"fcmp o{how}" if self.is_float else f"icmp {sign}{how}"
        return self._made(f"{test} {self}, {self.like(other).name}", "i1")

    def _made(self, instruction: str, kind: str | None = None) -> "Vector":
        return Vector(self.function, self.function.emit(instruction), kind or self.kind, self.width)


def where(condition: Vector, one: Operand, other: Operand) -> Vector:
    model = one if isinstance(one, Vector) else other
    assert isinstance(model, Vector), "one of them says what kind the result is"
    return model._made(f"select {condition.to('i1')}, {model.like(one)}, {model.like(other)}")


def size_of(kind: str) -> int:
    return {"i1": 1, "i8": 1, "i32": 4, "float": 4}.get(kind, 8)


class Function:
    """The function's one argument is a list of addresses. Strides here are in bytes."""

    def __init__(self, n_addresses: int) -> None:
        self._lines, self._block = ["start:"], "%start"
        places = [self.offset("%addresses", 8 * n) for n in range(n_addresses)]
        self.addresses = [self.emit(f"load ptr, ptr {place}") for place in places]

    @property
    def text(self) -> str:
        return "\n".join([*self._lines, "ret void"])

    def emit(self, instruction: str) -> str:
        self._lines.append(f"%v{len(self._lines)} = {instruction}")
        return f"%v{len(self._lines) - 1}"

    def constant(self, value: float, kind: str, width: int) -> Vector:
        if kind[0] == "i":
            return Vector(self, f"splat ({kind} {int(value)})", kind, width)
        exact = float(np.float32(value)) if kind == "float" else value
        return Vector(self, f"splat ({kind} 0x{struct.pack('>d', exact).hex()})", kind, width)

    def constants(self, values: Iterable[int], kind: str) -> Vector:
        each = [f"{kind} {value}" for value in values]
        return Vector(self, f"<{', '.join(each)}>", kind, len(each))

    def offset(self, address: str, stride: int, count: str | int = 1) -> str:
        if not (stride and count):
            return address
        if isinstance(count, int):
            return self.emit(f"getelementptr i8, ptr {address}, i64 {stride * count}")
        return self.emit(f"getelementptr [{stride} x i8], ptr {address}, i64 {count}")

    def load(
        self, address: str, kind: str, width: int, stride: int, shifts: Vector | None = None
    ) -> Vector:
        """Each lane is `stride` after the one before, and further on by its part of `shifts`."""
        if width > 1 and not stride and shifts is None:
            return self.load(address, kind, 1, 0).shuffled([0] * width)
        stored = "i8" if kind == "i1" else kind
        vector = f"<{width} x {stored}>"
        if lanes := self._lanes(address, kind, width, stride, shifts):
            name = self.emit(f"call {vector} @llvm.masked.gather({lanes}, {vector} poison)")
        else:
            name = self.emit(f"load {vector}, ptr {address}, align 1")
        return Vector(self, name, stored, width).to(kind)

    def store(
        self, values: Vector, address: str, stride: int, shifts: Vector | None = None
    ) -> None:
        stored = values.to("i8") if values.kind == "i1" else values
        if lanes := self._lanes(address, values.kind, values.width, stride, shifts):
            self._lines.append(f"call void @llvm.masked.scatter({stored}, {lanes})")
        else:
            self._lines.append(f"store {stored}, ptr {address}, align 1")

    def call(self, address: str, *arguments: str) -> None:
        self._lines.append(f"call void {address}({', '.join(arguments)})")

    def only_if(self, condition: str, body: Callable[[], None]) -> None:
        label = f"if{len(self._lines)}"
        self._lines += [f"br i1 {condition}, label %{label}, label %{label}.end", f"{label}:"]
        body()
        self._lines += [f"br label %{label}.end", f"{label}.end:"]
        self._block = f"%{label}.end"

    def repeat(
        self, count: int, body: Callable[..., Sequence[Vector]], carried: Sequence[Vector] = ()
    ) -> Sequence[Vector]:
        """`body` takes the turn's number and what the last turn returned, at first `carried`."""
        if count < 2:
            return body(0, carried) if count else carried
        label, before = f"loop{len(self._lines)}", self._block
        self._lines += [f"br label %{label}", f"{label}:"]
        self._block, first_line = f"%{label}", len(self._lines)
        turn, *names = (self.emit("") for _ in range(1 + len(carried)))
        given = [Vector(self, n, x.kind, x.width) for n, x in zip(names, carried, strict=True)]
        results, following = body(turn, given), self.emit(f"add i64 {turn}, 1")
        pairs = [(x.type, x.name, y.name) for x, y in zip(carried, results, strict=True)]
        for line, (kind, first, then) in enumerate([("i64", "0", following), *pairs], first_line):
            self._lines[line] += f"phi {kind} [{first}, {before}], [{then}, {self._block}]"
        more = self.emit(f"icmp ult i64 {following}, {count}")
        self._lines += [f"br i1 {more}, label %{label}, label %{label}.end", f"{label}.end:"]
        self._block = f"%{label}.end"
        return results

    def _lanes(
        self, address: str, kind: str, width: int, stride: int, shifts: Vector | None
    ) -> str | None:
        """The arguments that say where each lane is. None if the lanes are side by side."""
        if shifts is None and (width == 1 or stride == size_of(kind)):
            return None
        offsets = self.constants((lane * stride for lane in range(width)), "i64")
        offsets = offsets if shifts is None else offsets + shifts
        each = self.emit(f"getelementptr i8, ptr {address}, {offsets}")
        return f"<{width} x ptr> {each}, i32 {size_of(kind)}, {self.constant(1, 'i1', width)}"
