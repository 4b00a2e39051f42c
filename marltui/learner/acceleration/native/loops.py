"""Nests of loops over strided tensors, whose innermost loop takes a vector at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from marltui.learner.acceleration.native.ir import (
    KINDS,
    Function,
    UncoveredError,
    Vector,
    registers,
    where,
)
from marltui.learner.acceleration.native.program import Program

# Where torch has several threads, it is quicker from this many elements on.
LEAST_ELEMENTS_FOR_THREADS = 2**18
WIDE, LEAST_FOR_WIDE_VECTORS = 4, 2**13


class Picked(NamedTuple):
    """The elements of `table` that `indices` pick along `dim`. Both have the loops' dimensions."""

    table: Tensor
    dim: int
    indices: Tensor
    wraps: bool = False
    """Whether a negative index counts from the end."""


class Fold(NamedTuple):
    combine: Callable[[Vector, Vector], Vector]
    start: Callable[[torch.dtype], float]


def _limit(dtype: torch.dtype, which: str) -> float:
    if dtype.is_floating_point:
        return math.inf if which == "max" else -math.inf
    return which == "max" if dtype == torch.bool else getattr(torch.iinfo(dtype), which)


SUM = Fold(Vector.__add__, lambda dtype: 0)
MAX = Fold(Vector.maximum, lambda dtype: _limit(dtype, "min"))
MIN = Fold(Vector.minimum, lambda dtype: _limit(dtype, "max"))

Body = Callable[..., Vector | Sequence[Vector]]


def as_operand(value: Any, dtype: torch.dtype) -> Tensor:
    """Numbers are read from memory, so that a function serves whatever they are."""
    if not isinstance(value, Tensor | int | float) or dtype not in KINDS:
        raise UncoveredError
    if isinstance(value, Tensor):
        return value
    return torch.tensor(value, dtype=torch.double if isinstance(value, float) else None).to(dtype)


def for_each(
    program: Program,
    outputs: Sequence[Tensor | Picked],
    body: Body,
    *inputs: Tensor | Picked,
    in_order: bool = False,
) -> None:
    """`body` makes the outputs' elements from those of the inputs, which are broadcast.

    With `in_order`, an element may read what an earlier one has written.
    """
    first = outputs[0]
    shape = first.shape if isinstance(first, Tensor) else _shape_of(first)
    if shape.numel():
        nest = _Nest(program, shape, [*outputs, *inputs])
        nest.map(len(outputs), body, 1 if in_order else registers()[1])


def fold(
    program: Program, output: Tensor, how: Fold, body: Callable[..., Vector], *inputs: Tensor
) -> None:
    """Combines `body`'s results along each dimension in which `output` has a size of 1."""
    shape = torch.broadcast_shapes(output.shape, *(x.shape for x in inputs))
    if not shape.numel():
        raise UncoveredError
    _Nest(program, shape, [*inputs, output]).fold(how, body, output.dtype)


def _shape_of(picked: Picked) -> torch.Size:
    pairs = enumerate(zip(picked.table.shape, picked.indices.shape, strict=True))
    return torch.Size(own if own != 1 or n == picked.dim else size for n, (size, own) in pairs)


class _Dimension(NamedTuple):
    size: int
    strides: list[int]
    """In bytes, for each address."""


class _Nest:
    def __init__(
        self, program: Program, shape: torch.Size, operands: Sequence[Tensor | Picked]
    ) -> None:
        if shape.numel() >= LEAST_ELEMENTS_FOR_THREADS and torch.get_num_threads() > 1:
            raise UncoveredError
        self._program, self._operands = program, operands
        self._indices: dict[int, int] = {}
        """For each picked operand, the position of its index among the tensors."""
        tensors = [x if isinstance(x, Tensor) else _first_picks(x, shape) for x in operands]
        for position, operand in enumerate(operands):
            if isinstance(operand, Picked):
                self._indices[position] = len(tensors)
                tensors.append(operand.indices)
        if any(x.dtype not in KINDS for x in tensors):
            raise UncoveredError
        self._kinds = [KINDS[x.dtype] for x in tensors]
        self._addresses = [*map(program.address_of, tensors), program.bad_index.ctypes.data]
        self._function = Function(len(self._addresses))
        strides = [[n * x.itemsize for n in x.expand(shape).stride()] for x in tensors]
        dimensions = [_Dimension(n, each) for n, *each in zip(shape, *strides, strict=True)]
        self._dimensions = _merged(dimensions) or [_Dimension(1, [0] * len(tensors))]

    def map(self, n_outputs: int, body: Body, lanes: int) -> None:
        *outer, inner = self._dimensions

        def compute(addresses: list[str], width: int, _: Any) -> Sequence[Vector]:
            inputs = range(n_outputs, len(self._operands))
            results = body(*(self._load(n, addresses, inner, width) for n in inputs))
            for n, result in enumerate([results] if isinstance(results, Vector) else results):
                address, shifts = self._located(n, addresses, inner, width)
                self._function.store(result.to(self._kinds[n]), address, inner.strides[n], shifts)
            return []

        # Several registers at a time hide each instruction's delay, which a long formula needs.
        is_long = inner.size >= LEAST_FOR_WIDE_VECTORS and inner.size % (WIDE * lanes) == 0
        lanes *= WIDE if is_long and lanes > 1 and not self._indices else 1
        self._loops(outer, self._first, lambda at, _: self._along(inner, lanes, at, compute, []))
        self._program.call(self._function, self._addresses)

    def fold(self, how: Fold, body: Callable[..., Vector], dtype: torch.dtype) -> None:
        """The output is the last operand. Its vectors run along the first input, folded or not."""
        function, lanes, (*others, inner) = self._function, registers()[1], self._dimensions
        kept, folded = ([x for x in others if bool(x.strides[-1]) is own] for own in (True, False))
        start, kind = how.start(dtype), KINDS[dtype]

        def add(addresses: list[str], width: int, totals: Sequence[Vector]) -> Sequence[Vector]:
            inputs = range(len(self._operands) - 1)
            terms = body(*(self._load(n, addresses, inner, width) for n in inputs)).to(kind)
            return [how.combine(totals[0], _padded(terms, totals[0].width, start))]

        def side_by_side(addresses: list[str], width: int, _: Any) -> Sequence[Vector]:
            first = [function.constant(start, kind, width)]
            [total] = self._loops(folded, addresses, lambda at, x: add(at, width, x), first)
            function.store(total, addresses[-1], inner.strides[-1])
            return []

        def one(addresses: list[str], _: Any) -> Sequence[Vector]:
            first = [function.constant(start, kind, min(lanes, 2 ** (inner.size - 1).bit_length()))]
            [total] = self._loops(
                folded, addresses, lambda at, x: self._along(inner, lanes, at, add, x), first
            )
            while half := total.width // 2:
                total = how.combine(*(total.shuffled(range(n, n + half)) for n in (0, half)))
            function.store(total, addresses[-1], 0)
            return []

        if inner.strides[-1]:
            self._loops(
                kept, self._first, lambda at, _: self._along(inner, lanes, at, side_by_side, [])
            )
        else:
            self._loops(kept, self._first, one)
        self._program.call(function, self._addresses)

    @property
    def _first(self) -> list[str]:
        return self._function.addresses[:-1]

    def _loops(
        self,
        dimensions: Sequence[_Dimension],
        addresses: list[str],
        body: Callable[[list[str], Sequence[Vector]], Sequence[Vector]],
        carried: Sequence[Vector] = (),
    ) -> Sequence[Vector]:
        if not dimensions:
            return body(addresses, carried)
        (size, strides), *inner = dimensions

        def turn(number: str | int, given: Sequence[Vector]) -> Sequence[Vector]:
            return self._loops(inner, self._moved(addresses, strides, number), body, given)

        return self._function.repeat(size, turn, carried)

    def _along(
        self,
        dimension: _Dimension,
        lanes: int,
        addresses: list[str],
        body: Callable[[list[str], int, Sequence[Vector]], Sequence[Vector]],
        carried: Sequence[Vector],
    ) -> Sequence[Vector]:
        """Whole vectors, and then a narrower one for the rest."""
        count, rest = divmod(dimension.size, lanes)
        whole = _Dimension(count, [stride * lanes for stride in dimension.strides])
        carried = self._loops([whole], addresses, lambda at, x: body(at, lanes, x), carried)
        return (
            body(self._moved(addresses, whole.strides, count), rest, carried) if rest else carried
        )

    def _moved(self, addresses: list[str], strides: list[int], count: str | int) -> list[str]:
        return [self._function.offset(*x, count) for x in zip(addresses, strides, strict=True)]

    def _load(self, position: int, addresses: list[str], inner: _Dimension, width: int) -> Vector:
        address, shifts = self._located(position, addresses, inner, width)
        kind, stride = self._kinds[position], inner.strides[position]
        return self._function.load(address, kind, width, stride, shifts)

    def _located(
        self, position: int, addresses: list[str], inner: _Dimension, width: int
    ) -> tuple[str, Vector | None]:
        """An operand's address, and how far its index shifts each lane if they differ in that."""
        function, address = self._function, addresses[position]
        if position not in self._indices:
            return address, None
        picked = cast(Picked, self._operands[position])
        own, size = self._indices[position], picked.table.shape[picked.dim]
        index = self._load(own, addresses, inner, width if inner.strides[own] else 1).to("i64")
        index = where(index < 0, index + size, index) if picked.wraps else index
        is_bad, flag = (index < 0) | (index >= size), function.addresses[-1]
        any_bad = function.emit(f"call i1 @llvm.vector.reduce.or({is_bad})")
        function.only_if(any_bad, lambda: function.store(function.constant(1, "i1", 1), flag, 0))
        shifts = where(is_bad, 0, index) * (picked.table.stride(picked.dim) * picked.table.itemsize)
        if shifts.width > 1:
            return address, shifts
        return function.offset(address, 1, function.emit(f"extractelement {shifts}, i32 0")), None


def _first_picks(picked: Picked, shape: torch.Size) -> Tensor:
    """What an index of 0 would pick everywhere."""
    if not picked.table.numel():
        raise UncoveredError
    sizes = [1 if n == picked.dim else size for n, size in enumerate(shape)]
    return picked.table[tuple(map(slice, sizes))]


def _merged(dimensions: list[_Dimension]) -> list[_Dimension]:
    """In the order of the first tensor's strides, with those joined that every tensor allows."""
    merged: list[_Dimension] = []
    for size, strides in sorted(dimensions, key=lambda x: -(x.strides[0] or math.inf)):
        if merged and merged[-1].strides == [size * stride for stride in strides]:
            merged[-1] = _Dimension(merged[-1].size * size, strides)
        elif size > 1:
            merged.append(_Dimension(size, strides))
    return merged


def _padded(values: Vector, width: int, filling: float) -> Vector:
    if values.width == width:
        return values
    return values.shuffled((min(lane, values.width) for lane in range(width)), filling)
