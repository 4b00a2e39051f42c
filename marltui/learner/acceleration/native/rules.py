"""How each tensor operation is done in loops. A rule takes its result before its arguments."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from typing import Any

import torch
from torch import Tensor

from marltui.learner.acceleration.native.adam import fused_adam
from marltui.learner.acceleration.native.elementary import exp, log
from marltui.learner.acceleration.native.formulas import COMPARISONS, FORMULAS, POWERS
from marltui.learner.acceleration.native.ir import KINDS, Function, UncoveredError, Vector, where
from marltui.learner.acceleration.native.loops import (
    MAX,
    MIN,
    SUM,
    Fold,
    Picked,
    as_operand,
    fold,
    for_each,
)
from marltui.learner.acceleration.native.products import multiply
from marltui.learner.acceleration.native.program import Program

Rule = Callable[..., None]
Dims = int | Sequence[int] | None
RULES: dict[str, Rule] = {}
"""By the operation's name. In place, the result is the first argument."""


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def lower(program: Program, name: str, result: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Adds the operation to the program. Returns False, and adds nothing, if no rule covers it."""
    n_calls, found = len(program.calls), RULES.get(name) or RULES.get(name.removesuffix("_"))
    try:
        if found is None or not _takes(found, program, result, *args, **kwargs):
            raise UncoveredError
        found(program, result, *args, **kwargs)
    except UncoveredError:
        del program.calls[n_calls:]
        return False
    finally:
        program.release_scratch()
    return True


def _takes(function: Callable[..., Any], *args: Any, **kwargs: Any) -> bool:
    try:
        signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _same(x: Vector) -> Vector:
    return x


# Element by element.


def _pointwise(
    formula: Callable[..., Vector], program: Program, out: Any, *args: Any, **kwargs: Any
) -> None:
    if not isinstance(out, Tensor) or not _takes(formula, *args, **kwargs):
        raise UncoveredError
    dtype = torch.result_type(args[0], args[-1]) if formula in COMPARISONS.values() else out.dtype
    given = {
        k: as_operand(x, dtype) for k, x in [*enumerate(args), *kwargs.items()] if x is not None
    }

    def body(*vectors: Vector) -> Vector:
        masks = (0,) if formula is where else (1,) if formula is FORMULAS["masked_fill"] else ()
        pairs = zip(given, vectors, strict=True)
        own = {key: x if key in masks else x.to(KINDS[dtype]) for key, x in pairs}
        return formula(*map(own.get, range(len(args))), **{k: own.get(k) for k in kwargs})

    for_each(program, [out], body, *given.values())


RULES |= {name: partial(_pointwise, each) for name, each in (FORMULAS | COMPARISONS).items()}


@rule("pow")
def _pow(program: Program, out: Tensor, x: Any, exponent: Any) -> None:
    if isinstance(exponent, Tensor) or exponent not in POWERS:
        raise UncoveredError
    _pointwise(POWERS[exponent], program, out, x)


@rule("clone", "_to_copy")
def _copy(program: Program, out: Tensor, x: Tensor, **_: Any) -> None:
    for_each(program, [out], _same, x)


@rule("copy_", "fill_")
def _assign(program: Program, out: Tensor, _: Any, value: Any, non_blocking: bool = False) -> None:
    _copy(program, out, as_operand(value, out.dtype))


def _fill(value: float | None, program: Program, out: Tensor, *args: Any, **_: Any) -> None:
    _assign(program, out, None, args[-1] if value is None else value)


RULES["zero_"], RULES["scalar_tensor"] = partial(_fill, 0), partial(_fill, None)
for _name, _value in {"zeros": 0, "ones": 1, "full": None}.items():
    rule(_name, f"{_name}_like", f"new_{_name}")(partial(_fill, _value))


@rule("mse_loss")
def _mse(program: Program, out: Tensor, x: Tensor, y: Tensor, reduction: int = 1) -> None:
    if reduction:
        raise UncoveredError
    _pointwise(lambda x, y: (x - y) * (x - y), program, out, x, y)


@rule("mse_loss_backward")
def _mse_backward(
    program: Program, out: Tensor, gradient: Tensor, x: Tensor, y: Tensor, reduction: int
) -> None:
    if reduction:
        raise UncoveredError
    _pointwise(lambda gradient, x, y: 2 * (x - y) * gradient, program, out, gradient, x, y)


# Moving elements.


@rule("cat")
def _cat(program: Program, out: Tensor, parts: list[Tensor], dim: int = 0) -> None:
    parts = [part for part in parts if part.numel()]
    places = out.split([part.shape[dim] for part in parts], dim) if parts else []
    for place, part in zip(places, parts, strict=True):
        _copy(program, place, part)


@rule("stack")
def _stack(program: Program, out: Tensor, parts: list[Tensor], dim: int = 0) -> None:
    _cat(program, out, [part.unsqueeze(dim) for part in parts], dim)


def _into_zeros(view: str, program: Program, out: Tensor, x: Tensor, _: Any, *where: int) -> None:
    _fill(0, program, out)
    _copy(program, getattr(torch.ops.aten, view)(out, *where), x)


RULES |= {f"{x}_backward": partial(_into_zeros, x) for x in ("select", "slice", "diagonal")}


def _along(index: Tensor, dim: int, ndim: int) -> Tensor:
    if not ndim:
        raise UncoveredError
    return index.reshape(-1)[(None,) * (dim % ndim) + (...,) + (None,) * (ndim - 1 - dim % ndim)]


@rule("gather")
def _gather(program: Program, out: Tensor, table: Tensor, dim: int, index: Tensor) -> None:
    if not 0 < table.ndim == index.ndim:
        raise UncoveredError
    for_each(program, [out], _same, Picked(table, dim % table.ndim, index))


@rule("index_select")
def _index_select(program: Program, out: Tensor, table: Tensor, dim: int, index: Tensor) -> None:
    _gather(program, out, table, dim, _along(index, dim, table.ndim))


@rule("index")
def _index(program: Program, out: Tensor, table: Tensor, indices: list[Tensor | None]) -> None:
    *whole, index = indices
    if index is None or index.dtype != torch.long or any(x is not None for x in whole):
        raise UncoveredError
    if not index.ndim:
        raise UncoveredError
    dim, n_after = len(whole), table.ndim - len(indices)
    wide = table[(slice(None),) * dim + (None,) * (index.ndim - 1)]
    index = index[(None,) * dim + (...,) + (None,) * n_after]
    for_each(program, [out], _same, Picked(wide, dim + out.ndim - table.ndim, index, wraps=True))


def _scatter(
    adds: bool, program: Program, out: Tensor, table: Tensor, dim: int, index: Tensor, source: Any
) -> None:
    if not 0 < table.ndim == index.ndim:
        raise UncoveredError
    if out is not table:
        _copy(program, out, table)
    sizes = [slice(None if n == dim % out.ndim else size) for n, size in enumerate(index.shape)]
    places, source = Picked(out[tuple(sizes)], dim % out.ndim, index), as_operand(source, out.dtype)
    source = source[tuple(map(slice, index.shape))] if source.ndim else source
    if adds:
        for_each(program, [places], Vector.__add__, places, source, in_order=index.shape[dim] > 1)
    else:
        for_each(program, [places], _same, source)


def _scatter_slices(
    adds: bool,
    program: Program,
    out: Tensor,
    table: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
) -> None:
    if source.ndim != table.ndim:
        raise UncoveredError
    index = _along(index, dim, table.ndim).expand_as(source)
    _scatter(adds, program, out, table, dim, index, source)


RULES |= {"scatter": partial(_scatter, False), "scatter_add": partial(_scatter, True)}
RULES |= {
    "index_copy": partial(_scatter_slices, False),
    "index_add": partial(_scatter_slices, True),
}


# Along dimensions.


def _kept(out: Tensor, x: Tensor, dims: Dims) -> Tensor:
    """The result with the dimensions that were folded, each of size 1."""
    if out.ndim < x.ndim:
        listed = [dims] if isinstance(dims, int) else dims or range(x.ndim)
        for dim in sorted(n % x.ndim for n in listed):
            out = out.unsqueeze(dim)
    return out


def _reduce(
    how: Fold,
    program: Program,
    out: Any,
    x: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> None:
    if not isinstance(out, Tensor) or isinstance(dim, Tensor) or dim == ():
        raise UncoveredError
    fold(program, _kept(out, x, dim), how, _same, x)


def _test(
    how: Fold, program: Program, out: Tensor, x: Tensor, dim: Dims = None, keepdim: bool = False
) -> None:
    if out.dtype != torch.bool or dim == []:
        raise UncoveredError
    _reduce(how, program, out, x, dim)


RULES |= {"sum": partial(_reduce, SUM), "any": partial(_test, MAX), "all": partial(_test, MIN)}
rule("amax", "max")(partial(_reduce, MAX))
rule("amin", "min")(partial(_reduce, MIN))


@rule("mean")
def _mean(program: Program, out: Tensor, x: Tensor, *args: Any, **kwargs: Any) -> None:
    _reduce(SUM, program, out, x, *args, **kwargs)
    _pointwise(FORMULAS["div"], program, out, out, x.numel() // out.numel())


@rule("linalg_vector_norm")
def _norm(
    program: Program,
    out: Tensor,
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
) -> None:
    if ord != 2:
        raise UncoveredError
    fold(program, _kept(out, x, dim), SUM, POWERS[2], x)
    _pointwise(POWERS[0.5], program, out, out)


@rule("argmax")
def _argmax(
    program: Program, out: Tensor, x: Tensor, dim: int | None = None, keepdim: bool = False
) -> None:
    if dim is None or not x.ndim:
        raise UncoveredError
    out, size = _kept(out, x, dim), x.shape[dim]
    fold(program, largest := program.scratch(out.shape, x.dtype), MAX, _same, x)

    def place(x: Vector, largest: Vector, own: Vector, last: Vector) -> Vector:
        return where(x.equals(largest) | x.is_nan(), own, last)

    places = _along(torch.arange(size, dtype=torch.int), dim, x.ndim)
    first = program.scratch(out.shape, torch.int)
    fold(program, first, MIN, place, x, largest, places, as_operand(size, torch.int))
    _copy(program, out, first)


def _running(program: Program, out: Tensor, x: Tensor, dim: int, combine: Any) -> None:
    if not x.numel() or not x.ndim:
        raise UncoveredError
    _copy(program, out, x)
    earlier, later = (out.narrow(dim, start, x.shape[dim] - 1) for start in (0, 1))
    for_each(program, [later], combine, earlier, later, in_order=True)


RULES["cumsum"] = partial(_running, combine=Vector.__add__)
RULES["cumprod"] = partial(_running, combine=Vector.__mul__)


@rule("_log_softmax")
def _log_softmax(program: Program, out: Tensor, x: Tensor, dim: int, widens: bool) -> None:
    largest, total = (_one_along(program, x, dim) for _ in range(2))
    fold(program, largest, MAX, _same, x)
    for_each(program, [out], Vector.__sub__, x, largest)
    for_each(program, [terms := program.scratch(x.shape, x.dtype)], exp, out)
    fold(program, total, SUM, _same, terms)
    for_each(program, [total], log, total)
    for_each(program, [out], Vector.__sub__, out, total)


@rule("_log_softmax_backward_data")
def _log_softmax_backward(
    program: Program, out: Tensor, gradient: Tensor, y: Tensor, dim: int, dtype: Any
) -> None:
    fold(program, total := _one_along(program, y, dim), SUM, _same, gradient)
    for_each(program, [out], exp, y)
    for_each(program, [out], lambda own, p, total: own - p * total, gradient, out, total)


def _one_along(program: Program, x: Tensor, dim: int) -> Tensor:
    return program.scratch(
        [1 if n == dim % x.ndim else size for n, size in enumerate(x.shape)], x.dtype
    )


# Products.

rule("mm", "bmm")(lambda program, out, left, right: multiply(program, out, left, right))


@rule("addmm", "baddbmm")
def _addmm(program: Program, out: Tensor, addend: Tensor, left: Tensor, right: Tensor) -> None:
    multiply(program, out, left, right, addend)


@rule("launch")
def _launch(
    program: Program, _: Any, address: int, n_envs: int, stage: int, only_if: Tensor, *tensors: Any
) -> None:
    """The compiled simulator's kernel."""
    addresses = [address, *map(program.address_of, [only_if, *tensors[0], *tensors[1]])]
    callee, flag, *given = (function := Function(len(addresses))).addresses
    arguments = f"i64 {n_envs}", f"i64 {stage}", *(f"ptr {x}" for x in given)
    is_due = function.emit(f"extractelement {function.load(flag, 'i1', 1, 0)}, i32 0")
    function.only_if(is_due, lambda: function.call(callee, *arguments))
    program.call(function, addresses)


# An optimizer's step.


def _for_lists(name: str, program: Program, outs: list[Tensor], *args: Any, **kwargs: Any) -> None:
    for n, out in enumerate(outs):
        own = [x[n] if isinstance(x, list) else x for x in args]
        if not lower(program, name, out, own, kwargs):
            raise UncoveredError


RULES |= {f"_foreach_{x}": partial(_for_lists, x) for x in ("add", "sub", "mul", "div", "lerp")}
RULES["_foreach_norm"] = partial(_for_lists, "linalg_vector_norm")


RULES["_fused_adam_"] = fused_adam
