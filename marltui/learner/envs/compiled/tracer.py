"""Listening to a real step, and writing each of its numbers as an expression of the inputs."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from marltui.learner.envs.compiled import indexing, operations
from marltui.learner.envs.compiled.composites import COMPOSITE
from marltui.learner.envs.compiled.kernel import Draw
from marltui.learner.envs.compiled.obstacle import ObstacleError, present_place
from marltui.learner.envs.compiled.scalars import Scalar, apply, constant, given, in_any_env
from marltui.learner.envs.compiled.shadows import (
    LARGEST_INTEGER,
    TOO_LARGE,
    Element,
    Shadows,
    check_integers,
    is_integer,
    kind_of,
)
from marltui.learner.tensors import leaves
from marltui.learner.torch_private import DispatchMode, is_composite, schema_of, without_any_mode

BRANCHES = "Python branches on a tensor's values"
_BY_ELEMENT = operations.POINTWISE | operations.TESTS | operations.LOGICAL
_ROOTS = {0.5: "sqrt", -0.5: "rsqrt"}  # torch takes these for a plain exponent, and -∞ can tell
_FALSE = constant(0, "i1")
_LEAVE_TORCH = {"numpy", "tolist", "__array__", "__dlpack__", "data_ptr", "tensor", "as_tensor"}


class Guard(NamedTuple):
    """Something that the trace took for granted. VMAS takes any step on which it doesn't hold."""

    cause: str
    place: str


class Tracer(DispatchMode):
    def __init__(self, n_envs: int) -> None:
        super().__init__()
        self.n_envs, self.shadows = n_envs, Shadows(n_envs)
        self.guards: dict[Scalar, Guard] = {}
        """Each guard's key is the flag that has to be true in every env."""
        self.draws: list[Draw] = []
        self.changed_in_place: set[int] = set()
        """The addresses of the storages that have been written to."""
        self.conditions: list[Tensor] = []
        """A write in place has an effect only where all of these flags are true."""
        self.n_operations = 0
        self._assumed: list[Tensor] | None = None
        self._cause = BRANCHES
        self._index = indexing.Indexing(self)

    def take(self, tensor: Tensor, source: str, first_row: int = 0, axis: int | None = 0) -> None:
        """Make the tensor an input. `axis` runs over the envs, unless they share the tensor."""
        by_env = _envs_first(tensor, axis)
        rows, kind = range(first_row, first_row + by_env[0].numel()), kind_of(tensor.dtype)
        envs = [0] if axis is None else [1 << env for env in range(self.n_envs)]
        elements = [Element(given(source, row, kind), env) for env in envs for row in rows]
        self.shadows[by_env] = self.shadows.of(elements, by_env.shape)

    def by_env(self, tensor: Tensor, axis: int | None) -> list[list[Element]]:
        """Returns each env's elements, or just one list if the envs share the tensor."""
        return [*map(self.shadows.elements, _envs_first(self.shadows[tensor], axis))]

    def results(self, tensor: Tensor, name: str, axis: int | None = 0) -> list[Scalar]:
        """Returns one env's expressions, which have to be every env's."""
        each = self.by_env(tensor, axis)
        for env, elements in enumerate(each):
            for element, first in zip(elements, each[0], strict=True):
                if element.only_if:
                    raise ObstacleError(f"the size of {name} depends on a mask")
                if element.envs not in (0, 0 if axis is None else 1 << env):
                    raise ObstacleError(f"one env's numbers reach another's, through {name}")
                if element.scalar is not first.scalar:
                    raise ObstacleError(f"{name} isn't worked out alike in every env")
        return [element.scalar for element in each[0]]

    @contextmanager
    def listening(self) -> Iterator[None]:
        with _Escapes(self.shadows), self:
            yield

    @contextmanager
    def unheard(self) -> Iterator[None]:
        """Within this, the tensors can be looked at in the midst of a call without being traced."""
        with without_any_mode():
            yield

    @contextmanager
    def assuming(self) -> Iterator[list[Tensor]]:
        """Within this, each flag that Python reads is true, with no guard. Yields those flags."""
        self._assumed = []
        try:
            yield self._assumed
        finally:
            self._assumed = None

    def shadow_as(self, dtype: torch.dtype, value: Tensor | float) -> Tensor:
        if not isinstance(value, Tensor):
            return self.shadows.constants(torch.full((), value, dtype=dtype))
        if value.dtype == dtype:
            return self.shadows[value]
        kind, rounds = kind_of(dtype), value.is_floating_point() and is_integer(dtype)

        def cast(x: Scalar) -> Scalar:
            return self._checked(apply("trunc", x).to(kind) if rounds else x.to(kind), dtype)

        return self.shadows.combine(cast, self.shadows[value][..., None])

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if is_composite(func):  # autograd does this, unless it is off altogether
            with self:
                return func.decompose(*args, **kwargs)
        self.n_operations += 1
        is_view = func.is_view and func is not torch.ops.aten.view.dtype
        if is_view or torch.Tag.inplace_view in func.tags or name in operations.SHAPE_ONLY:
            return func(*args, **kwargs)
        target = kwargs.get("out", args[0]) if schema_of(func).is_mutable else None
        if target is not None:
            self.changed_in_place.add(target.untyped_storage().data_ptr())
        if torch.Tag.nondeterministic_seeded in func.tags:
            return self._draw(func, name, args, kwargs)
        if target is None or not self.conditions:
            return self._follow(func, name, args, kwargs)
        before, result = self.shadows[target].clone(), self._follow(func, name, args, kwargs)
        for flag in map(self.shadows.__getitem__, self.conditions):
            self.shadows[target] = self.shadows.where(flag, self.shadows[target], before)
        return result

    def _follow(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        if not any(x in self.shadows for x in leaves((args, kwargs))):
            return func(*args, **kwargs)
        if name == "_local_scalar_dense":
            return self._branch(args[0], func(*args))
        if name in COMPOSITE and "out" not in kwargs:
            func(*args, **kwargs)  # for torch to refuse what it would
            with self, self._guarding(f"{name} meets equal, huge or infinite numbers"):
                return COMPOSITE[name](*args, **kwargs)
        name, options = name.removesuffix("_"), {k: x for k, x in kwargs.items() if k != "out"}
        if name in indexing.NAMES:
            with self._guarding("an index is out of range"):
                return self._index(func, name, args, kwargs)
        if name in operations.REARRANGING:
            return self._rearrange(func, name, args, kwargs, options)
        if schema_of(func).is_mutable:  # which overwrites values that may be read as constants
            copies = [x if x in self.shadows or not torch.is_tensor(x) else x.clone() for x in args]
        else:
            copies = args
        result = func(*args, **kwargs)
        if name in operations.REDUCTIONS:
            self.shadows[result] = self._reduce(func, name, copies, options, result)
        else:
            self.shadows[result] = self._pointwise(name, copies, options, result)
        return result

    @contextmanager
    def _guarding(self, cause: str) -> Iterator[None]:
        """Within this, a branch is one of a rule's and not the scenario's, and has this cause."""
        earlier, self._cause = self._cause, cause
        try:
            yield
        finally:
            self._cause = earlier

    def _rearrange(self, func: Any, name: str, args: Any, kwargs: Any, options: Any) -> Any:
        results = leaves(result := func(*args, **kwargs))
        shadow_of = partial(self.shadow_as, results[0].dtype)
        first = shadow_of(args[0]) if isinstance(args[0], Tensor) else [*map(shadow_of, args[0])]
        made = getattr(torch.ops.aten, name)(first, *args[1:], **options)
        for tensor, shadow in zip(results, leaves(made), strict=True):
            self.shadows[tensor] = shadow
        return result

    def _pointwise(self, name: str, args: Any, options: Any, result: Any) -> Tensor:
        if name in ("_to_copy", "copy", "fill", "zero"):
            source = 0 if name == "zero" else args[name != "_to_copy"]
            return self.shadow_as(result.dtype, source).expand(result.shape)
        if name == "pow" and isinstance(args[1], float) and args[1] in _ROOTS:
            name, args = _ROOTS[args[1]], args[:1]
        function = _BY_ELEMENT.get(name)
        if function is None or (name in operations.LOGICAL and result.dtype != torch.bool):
            raise ObstacleError(f"torch's {name} isn't supported")
        dtype = torch.result_type(args[0], args[-1]) if name in operations.TESTS else result.dtype
        kind, domain = kind_of(dtype), operations.DOMAINS.get(name)
        check_integers([x for x in args if isinstance(x, int | float)], dtype)
        number = int if is_integer(dtype) else float
        operands = [constant(number(x), kind) if isinstance(x, int | float) else x for x in args]
        if is_integer(dtype) and name in operations.ON_INTEGERS:
            function, domain = operations.ON_INTEGERS[name], None
        elif kind != "float" and operations.needs_float32(name, operands, options):
            raise ObstacleError(f"torch's {name} is supported only in float32")
        places = [place for place, x in enumerate(args) if isinstance(x, Tensor)]

        def compute(*scalars: Scalar) -> Scalar:
            for place, scalar in zip(places, scalars, strict=True):
                operands[place] = scalar
            if domain is not None:
                self.require(domain(*operands, **options), f"{name} is given too large a number")
            scalar = operations.with_rounding(name, function(*operands, **options))
            return self._checked(scalar, result.dtype)

        each = [self.shadow_as(dtype, args[place]).expand(result.shape) for place in places]
        return self.shadows.combine(compute, torch.stack(each, -1))

    def _reduce(self, func: Any, name: str, args: Any, options: Any, result: Tensor) -> Tensor:
        named = dict(zip((x.name for x in schema_of(func).arguments), args, strict=False)) | options
        dtype = torch.double if name.startswith("arg") else result.dtype
        shadow, dims = torch.atleast_1d(self.shadow_as(dtype, args[0])), named.get("dim")
        dims = [dims] if isinstance(dims, int) else list(dims or range(shadow.ndim))
        lined_up = shadow.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims))
        if not lined_up.shape[-1]:
            return self.shadows.constants(result)
        function = operations.REDUCTIONS[name]
        order = {"ord": named["ord"]} if "ord" in named else {}

        def compute(*scalars: Scalar) -> Scalar:
            if name == "sum" and is_integer(args[0].dtype):  # which bounds each partial sum too
                self._checked(function([*map(abs, scalars)]), dtype)
            return self._checked(function(scalars, **order), dtype)

        across_envs = partial(self._across_envs, name == "any") if name in ("any", "all") else None
        return self.shadows.combine(compute, lined_up, across_envs).view(result.shape)

    def _across_envs(self, is_any: bool, flags: list[Element]) -> Scalar:
        """All flags are true if none is false."""
        scalars = [(x.envs, x.scalar if is_any else ~x.scalar) for x in flags]
        first, *others = (
            reduce(operator.or_, [x for envs, x in scalars if envs in (0, 1 << env)], _FALSE)
            for env in range(self.n_envs)
        )
        if any(other is not first for other in others):
            raise ObstacleError("it mixes the numbers of different envs")
        return in_any_env(first) if is_any else ~in_any_env(first)

    def _checked(self, x: Scalar, dtype: torch.dtype) -> Scalar:
        """Casts a result to this type. An integer gets a guard on its range, and has no -0."""
        x = x.to(kind_of(dtype))
        is_a_flag = x.operation == "cast" and x.operands[0].kind == "i1"
        if not is_integer(dtype) or is_a_flag:
            return x
        self.require(abs(x) <= LARGEST_INTEGER[dtype], TOO_LARGE)
        return x if x.operation in ("given", "select", "fadd", "fsub") else x + 0

    def _branch(self, tensor: Tensor, value: Any) -> Any:
        [element] = self.shadows.elements(self.shadows[tensor])
        if element.envs or element.only_if:
            raise ObstacleError("Python reads one env's value")
        if tensor.dtype != torch.bool:
            self.require(element.scalar.equals(value), self._cause)
        elif element.scalar.operation == "constant":
            return bool(element.scalar.detail)
        elif self._assumed is not None:
            self._assumed.append(tensor)
            return True
        else:
            self.require(element.scalar if value else ~element.scalar, self._cause)
        return value

    def require(self, holds: Scalar, cause: str) -> None:
        if (~holds).operation == "any":  # each env can check its own part, with no further stage
            holds = ~(~holds).operands[0]
        if holds.is_(0):
            raise ObstacleError(cause)
        if not holds.is_(1) and holds not in self.guards:
            self.guards[holds] = Guard(cause, present_place())

    def _draw(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        operands = [x for x in leaves((args, kwargs)) if isinstance(x, Tensor)]
        method = {"rand": "uniform_", "randn": "normal_", "randint": "random_"}.get(
            name.removesuffix("_like"), name.removesuffix("_") + "_"
        )
        if not hasattr(Tensor, method) or len(operands) > name.endswith(("_", "_like")):
            raise ObstacleError(f"torch's {name} isn't supported with a tensor as its parameter")
        if kwargs.get("generator") is not None:
            raise ObstacleError("it draws from a generator of its own")
        if self.conditions:
            raise ObstacleError("it draws random numbers only if two bodies are near")
        result, numbers = func(*args, **kwargs), [x for x in args if isinstance(x, int | float)]
        check_integers(numbers or [float("inf")], result.dtype)
        self.take_draw(result)
        self.draws.append(Draw.of(result, method=method, numbers=numbers))
        return result

    def take_draw(self, tensor: Tensor) -> None:
        if tensor.shape[:1] != (self.n_envs,):
            raise ObstacleError("it draws random numbers other than one set for each env")
        self.take(tensor, f"draw{len(self.draws)}")


def _envs_first(tensor: Tensor, axis: int | None) -> Tensor:
    return tensor[None] if axis is None else tensor.movedim(axis, 0)


class _Escapes(TorchFunctionMode):
    """The ways in which values or sizes can reach Python without an operation."""

    def __init__(self, shadows: Shadows) -> None:
        super().__init__()
        self._shadows = shadows

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(getattr(func, "__self__", func), "__name__", "")
        name = name if name == "shape" else getattr(func, "__name__", "")
        if name == "one_hot" and (count := [*args[1:], *(kwargs or {}).values(), -1][0]) > 0:
            # Torch's own `one_hot` asks for the least and the most of all envs.
            rows = torch.eye(count, dtype=torch.long).index_select(0, args[0].flatten())
            return rows.view(*args[0].shape, count)
        copies_a_tensor = name.endswith("tensor") and isinstance(args[0], Tensor)
        if name in _LEAVE_TORCH and not copies_a_tensor:
            if any(x in self._shadows for x in leaves(args)):
                raise ObstacleError(f"a tensor's values leave torch, through {name}")
        elif name in ("shape", "size", "numel", "__len__") and self._shadows.is_selection(args[0]):
            raise ObstacleError("Python reads how many numbers a mask selects")
        return func(*args, **(kwargs or {}))
