"""Matrix products, a tile at a time, whose sums stay in the registers.

A library's product takes some microseconds to start, and MKL leaves AVX-512 unused on AMD.
"""

from collections.abc import Sequence
from functools import cache
from itertools import product

import torch
from torch import Tensor

from marltui.learner.acceleration.native.ir import Function, UncoveredError, Vector, registers
from marltui.learner.acceleration.native.loops import SUM, fold, for_each
from marltui.learner.acceleration.native.program import Program

# So many terms of each sum are added at a time, so that their part of the right side stays cached.
MOST_TERMS = 256
MOST_TILE_ROWS = 12
# Where torch has several threads, it is quicker from this many multiplications on.
LEAST_FOR_THREADS = 2**22
# In a batch, products with fewer multiplications than this share one nest of loops.
LEAST_FOR_TILES = 2**10
_STRIDED_COST = 4
"""Of an element that is loaded or stored by itself, in multiplications of vectors."""

Strides = tuple[int, ...]


def multiply(
    program: Program, out: Tensor, left: Tensor, right: Tensor, addend: Tensor | None = None
) -> None:
    """`out = addend + left @ right`, for matrices or for batches of them."""
    work = out.numel() * left.shape[-1]
    is_torchs = work >= LEAST_FOR_THREADS and torch.get_num_threads() > 1
    if is_torchs or not work or out.dtype != torch.float32:
        raise UncoveredError
    addend = None if addend is None else addend.expand_as(out)
    if out.ndim == 3 and work < LEAST_FOR_TILES * len(out) and addend is None:
        fold(program, out[:, :, None], SUM, Vector.__mul__, right[:, None], left[..., None])
    elif out.ndim == 3:
        for n in range(len(out)):
            multiply(program, out[n], left[n], right[n], None if addend is None else addend[n])
    elif _cost(out.T, left.T) < _cost(out, right):
        _by_panels(program, out.T, right.T, left.T, None if addend is None else addend.T)
    else:
        _by_panels(program, out, left, right, addend)


def _cost(out: Tensor, right: Tensor) -> int:
    strided = sum(x.numel() for x in (out, right) if not _has_rows(x))
    return len(out) * -(-out.shape[1] // registers()[1]) * len(right) + _STRIDED_COST * strided


def _has_rows(matrix: Tensor) -> bool:
    """Whether a row's elements are side by side."""
    return matrix.stride(1) == 1 or matrix.shape[1] == 1


def _by_panels(
    program: Program, out: Tensor, left: Tensor, right: Tensor, addend: Tensor | None
) -> None:
    n_registers, lanes = registers()
    width = lanes * n_registers // 8
    packed = program.scratch([MOST_TERMS * width], torch.float32)
    for first, column in product(range(0, len(right), MOST_TERMS), range(0, out.shape[1], width)):
        terms, columns = slice(first, first + MOST_TERMS), slice(column, column + width)
        panel, before = right[terms, columns], out if first else addend
        if not _has_rows(panel):
            copy = packed[: panel.numel()].view(panel.shape)
            for_each(program, [copy], lambda x: x, panel)
            panel = copy
        parts = [out[:, columns], left[:, terms], panel]
        parts += [] if before is None else [before[:, columns]]
        strides = (tuple(4 * n for n in x.stride()) for x in parts)
        program.call(_tiles(len(out), *panel.shape, *strides), map(program.address_of, parts))


@cache
def _tiles(n_rows: int, n_terms: int, n_columns: int, *strides: Strides) -> Function:
    """Of the output, the left side, the right side and any addend, in that order."""
    function, (n_registers, lanes) = Function(len(strides)), registers()
    spans = [(at, min(lanes, n_columns - at)) for at in range(0, n_columns, lanes)]
    height = min(n_registers * 3 // 4 // len(spans), MOST_TILE_ROWS)

    def place(matrix: int, origin: str, row: int, column: int) -> str:
        return function.offset(origin, row * strides[matrix][0] + column * strides[matrix][1])

    def load(matrix: int, origin: str, row: int, column: int, width: int) -> Vector:
        return function.load(place(matrix, origin, row, column), "float", width, strides[matrix][1])

    def tile(number: str | int, rows: int) -> list[Vector]:
        origins = zip(function.addresses, strides, strict=True)
        out, left, _, *addend = (function.offset(x, own[0] * height, number) for x, own in origins)
        cells = [(row, *span) for row in range(rows) for span in spans]

        def add_term(term: str | int, sums: Sequence[Vector]) -> list[Vector]:
            column = function.offset(left, strides[1][1], term)
            line = function.offset(function.addresses[2], strides[2][0], term)
            rights = {at: load(2, line, 0, at, width) for at, width in spans}
            new = []
            for (row, at, width), total in zip(cells, sums, strict=True):
                factor = function.load(place(1, column, row, 0), "float", width, 0)
                new.append(factor.fma(rights[at], total))
            return new

        first = [
            load(3, addend[0], *cell) if addend else function.constant(0, "float", cell[2])
            for cell in cells
        ]
        sums = function.repeat(n_terms, add_term, first)
        for (row, at, _), total in zip(cells, sums, strict=True):
            function.store(total, place(0, out, row, at), strides[0][1])
        return []

    count, rest = divmod(n_rows, height)
    function.repeat(count, lambda number, _: tile(number, height))
    if rest:
        tile(count, rest)
    return function
