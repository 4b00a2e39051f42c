"""Listening to a real step, and writing each of its numbers as an expression of the inputs."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise, product, starmap
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from marltui.learner.envs.compiled import operations
from marltui.learner.envs.compiled.kernel import Draw
from marltui.learner.envs.compiled.obstacle import ObstacleError, present_place
from marltui.learner.envs.compiled.scalars import Scalar, apply, constant, given, where
from marltui.learner.envs.compiled.shadows import BOTH, N_ENVS, Element, Shadows, kind_of
from marltui.learner.envs.compiled.survey import Slot, Survey
from marltui.learner.tensors import DispatchMode, leaves, map_tensors

# An index that isn't known beforehand costs a comparison for each place that it might name.
MOST_PLACES = 256
_BY_ELEMENT = operations.POINTWISE | operations.TESTS | operations.LOGICAL
_LEAVE_TORCH = {"numpy", "tolist", "__array__", "__dlpack__", "data_ptr", "tensor", "as_tensor"}


class Guard(NamedTuple):
    """Python took a branch by a tensor's value. The trace holds while that comes out the same."""

    holds: Scalar
    place: str


class Tracer(DispatchMode):
    def __init__(self, with_draws: bool = True) -> None:
        """Without draws as inputs, random numbers are taken as they came."""
        super().__init__()
        self.shadows, self._with_draws = Shadows(), with_draws
        self.guards: list[Guard] = []
        self.draws: list[Draw] = []
        self.changed_in_place: dict[int, str] = {}
        """Where, by the address of an input's storage."""

    def take_state(self, survey: Survey, slots: Sequence[Slot]) -> list[range]:
        """Each becomes a tensor of its own. Returns each one's rows."""
        rows = [*starmap(range, pairwise([0, *accumulate(slot.n_rows for slot in slots)]))]
        for slot, own in zip(slots, rows, strict=True):
            place = survey.tensors[slot.key[0]]
            place.holder[place.key] = place.tensor.clone()
            self.take(place.tensor, "state", own.start, slot.axis)
        return rows

    def take(self, tensor: Tensor, source: str, first_row: int = 0, axis: int | None = 0) -> None:
        """Make it an input. `axis` runs over the envs, unless they share the tensor."""
        by_env = tensor[None] if axis is None else tensor.movedim(axis, 0)
        rows, kind = range(first_row, first_row + by_env[0].numel()), kind_of(tensor.dtype)
        envs = [0] if axis is None else [1 << env for env in range(N_ENVS)]
        elements = [Element(given(source, row, kind), env) for env in envs for row in rows]
        self.shadows[by_env] = self.shadows.of(elements, by_env.shape)

    def results(self, tensor: Tensor, name: str, axis: int | None = 0) -> list[Scalar]:
        """One env's, which have to be every env's."""
        shadow = self.shadows[tensor]
        by_env = shadow[None] if axis is None else shadow.movedim(axis, 0)
        each = [self.shadows.elements(own) for own in by_env]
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

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if func._can_decompose():  # autograd does this, unless it is off altogether
            with self:
                return func.decompose(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in func.tags:
            return self._draw(func, name, args, kwargs)
        is_view = (func.is_view and func is not torch.ops.aten.view.dtype) or (
            torch.Tag.inplace_view in func.tags
        )
        if is_view or name in operations.SHAPE_ONLY:
            return func(*args, **kwargs)
        if not any(x in self.shadows for x in leaves((args, kwargs))):
            return func(*args, **kwargs)
        if name == "_local_scalar_dense":
            return self._guard(args[0], func(*args))
        if name in operations.COMPOSITE and "out" not in kwargs:
            with self:
                return operations.COMPOSITE[name](*args, **kwargs)

        if func._schema.is_mutable:
            target = kwargs.get("out", args[0])
            if (address := target.untyped_storage().data_ptr()) not in self.changed_in_place:
                self.changed_in_place[address] = present_place()
        name = name.removesuffix("_")
        if name in ("index", "index_put", "gather", "scatter", "index_select"):
            return self._index(func, name, args, kwargs)
        # Constants' values are read now, since the operation may overwrite them.
        shadows = map_tensors(lambda x: self.shadows[x] if isinstance(x, Tensor) else x, args)
        result = func(*args, **kwargs)
        options = {key: value for key, value in kwargs.items() if key != "out"}
        if name in operations.REARRANGING:
            made = getattr(torch.ops.aten, name)(*shadows, **options)
            for tensor, shadow in zip(leaves(result), leaves(made), strict=True):
                is_mixed = any(
                    getattr(x, "dtype", tensor.dtype) != tensor.dtype for x in leaves(args)
                )
                self.shadows[tensor] = self._cast(shadow, tensor.dtype) if is_mixed else shadow
        elif name in operations.REDUCTIONS:
            self.shadows[result] = self._reduce(func, name, args, options, result)
        else:
            self.shadows[result] = self._pointwise(name, args, shadows, options, result)
        return result

    def _pointwise(self, name: str, args: Any, shadows: Any, options: Any, result: Any) -> Tensor:
        if name in ("_to_copy", "copy", "fill", "zero"):
            place = 0 if name == "_to_copy" else 1
            source = args[place] if name != "zero" else 0
            shadow = shadows[place] if isinstance(source, Tensor) else self._number(source)
            return self._cast(shadow, result.dtype).expand(result.shape)
        function = _BY_ELEMENT.get(name)
        if function is None or (name in operations.LOGICAL and result.dtype != torch.bool):
            raise ObstacleError(f"torch's {name} isn't supported")
        dtype = torch.result_type(args[0], args[-1]) if name in operations.TESTS else result.dtype
        kind = kind_of(dtype)
        places = [place for place, x in enumerate(args) if isinstance(x, Tensor)]
        operands = [constant(x, kind) if isinstance(x, int | float) else x for x in args]

        def compute(*scalars: Scalar) -> Scalar:
            for place, scalar in zip(places, scalars, strict=True):
                operands[place] = scalar.to(kind)
            return function(*operands, **options).to(kind_of(result.dtype))

        stacked = torch.stack([shadows[place].expand(result.shape) for place in places], -1)
        return self.shadows.combine(compute, stacked, across_envs=name.endswith("_not"))

    def _reduce(self, func: Any, name: str, args: Any, options: Any, result: Tensor) -> Tensor:
        named = dict(zip((x.name for x in func._schema.arguments), args, strict=False)) | options
        shadow, dims = torch.atleast_1d(self.shadows[args[0]]), named.get("dim")
        dims = [dims] if isinstance(dims, int) else list(dims or range(shadow.ndim))
        lined_up = shadow.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims))
        if not lined_up.shape[-1]:
            return self.shadows.constants(result)
        kind = kind_of(result.dtype)
        order = {"ord": named["ord"]} if "ord" in named else {}

        def compute(*scalars: Scalar) -> Scalar:
            return operations.REDUCTIONS[name]([x.to(kind) for x in scalars], **order)

        if name in ("any", "all"):  # each env's by itself, so that both come to one expression
            lined_up = self._by_env(compute, lined_up)
        reduced = self.shadows.combine(compute, lined_up, across_envs=name in ("any", "all"))
        return reduced.view(result.shape)

    def _by_env(self, compute: Callable[..., Scalar], flags: Tensor) -> Tensor:
        elements = self.shadows.elements(flags)
        if any(x.envs == BOTH for x in elements) and flags.shape[-1] > 1:
            raise ObstacleError("it mixes the numbers of different envs")
        if flags.shape[:-1].numel() > 1:
            return flags
        parts = [[x for x in elements if x.envs == envs] for envs in range(BOTH + 1)]
        parts = [part for part in parts if part]
        each = [self.shadows.combine(compute, self.shadows.of(x, [len(x)]), True) for x in parts]
        return torch.stack(each)

    def _index(self, func: Any, name: str, args: Any, kwargs: Any) -> Tensor:
        """Every way of indexing, as reading or writing `x[indices]`."""
        if kwargs or (name == "index_put" and args[3:] and args[3]):
            raise ObstacleError(f"torch's {name} isn't supported with those options")
        x, writes = args[0], name in ("index_put", "scatter")
        if name in ("index", "index_put"):
            indices, values = list(args[1]), args[2:3]
        else:
            dim, index = args[1] % x.ndim, args[2]
            grids = torch.meshgrid(*map(torch.arange, index.shape), indexing="ij")
            indices = [None] * dim + [index] if name == "index_select" else list(grids)
            indices[dim] = index
            part = tuple(map(slice, index.shape))
            values = [each[part] if isinstance(each, Tensor) else each for each in args[3:4]]
        before = self.shadows[x].clone()
        written = [self.shadows[v] if isinstance(v, Tensor) else self._number(v) for v in values]
        if masks := [i for i in indices if self._varies(i) and i.dtype == torch.bool]:
            return self._masked(func, args, indices, masks, written)
        choices = list(self._choices(x, indices))
        result: Tensor = func(*args)

        if writes:
            for places, is_chosen in choices:
                own = self._cast(written[0], x.dtype)
                if is_chosen is not None:
                    if not _are_distinct(before, places):
                        raise ObstacleError("it may write to one place twice")
                    own = self._where(is_chosen, own, _read(before, places))
                torch.ops.aten.index_put_(before, places, own)
            self.shadows[result] = before
            return result
        shadow = _read(before, choices[0][0])
        for places, is_chosen in choices[1:]:
            assert is_chosen is not None
            shadow = self._where(is_chosen, _read(before, places), shadow)
        self.shadows[result] = shadow.view(result.shape)
        return result

    def _choices(self, x: Tensor, indices: list[Any]) -> Iterator[tuple[list[Any], Tensor | None]]:
        """Each value that the traced indices might have, with flags for where they have it."""
        traced = [n for n, i in enumerate(indices) if self._varies(i)]
        if not traced:
            yield indices, None
            return
        if any(i is not None and i.dtype == torch.bool for i in indices):
            raise ObstacleError("it indexes by a mask and by computed places at once")
        if math.prod(x.shape[n] for n in traced) > MOST_PLACES:
            raise ObstacleError(f"it looks up a computed place among more than {MOST_PLACES}")
        wrapped = {}
        for n in traced:
            with self:
                bool(((indices[n] >= -x.shape[n]) & (indices[n] < x.shape[n])).all())  # a guard
                wrapped[n] = indices[n] % x.shape[n]
        for chosen in product(*(range(x.shape[n]) for n in traced)):
            places, flags = list(indices), []
            for n, place in zip(traced, chosen, strict=True):
                places[n] = torch.full(indices[n].shape, place)
                with self:
                    flags.append(wrapped[n] == place)
            with self:
                is_chosen = torch.stack(torch.broadcast_tensors(*flags)).all(0)
            yield places, _spread(self.shadows[is_chosen], x, indices)

    def _masked(self, func: Any, args: Any, indices: Any, masks: Any, written: Any) -> Tensor:
        """`x[mask]` is traced as if the mask were all true, and each number notes its flag."""
        x, mask = args[0], masks[0]
        if sum(i is not None for i in indices) > 1:
            raise ObstacleError("it indexes by a mask and by something else at once")
        flags, everywhere = self.shadows[mask], torch.ones_like(mask)
        places = [None if i is None else everywhere for i in indices]
        spread = _spread(flags.flatten(), x, places)
        shadow = _read(self.shadows[x], places)
        flags_each = self.shadows.elements(spread.expand(shadow.shape))
        if any(flag.only_if or flag.envs == BOTH for flag in flags_each):
            raise ObstacleError("it selects by a mask within a mask")
        if not written:
            result = _read(x, places)
            selected = [
                Element(each.scalar, each.envs | flag.envs, flag.scalar)
                for each, flag in zip(self.shadows.elements(shadow), flags_each, strict=True)
            ]
            self.shadows[result] = self.shadows.of(selected, result.shape)
            return result
        values = self.shadows.elements(self._cast(written[0], x.dtype).expand(shadow.shape))
        for value, flag in zip(values, flags_each, strict=True):
            if (value.envs or value.only_if) and value.only_if is not flag.scalar:
                raise ObstacleError("it writes through a mask what another mask selected")
        plain = self.shadows.of([each._replace(only_if=None) for each in values], shadow.shape)
        after = torch.ops.aten.index_put(
            self.shadows[x], places, self._where(spread, plain, shadow)
        )
        chosen = _spread(mask.flatten(), x, places)
        changed: Tensor = func(x, places, args[2].to(x.dtype).where(chosen, _read(x, places)))
        self.shadows[changed] = after
        return changed

    def _guard(self, tensor: Tensor, value: Any) -> Any:
        [element] = self.shadows.elements(self.shadows[tensor])
        if element.envs not in (0, BOTH) or element.only_if:
            raise ObstacleError("Python reads one env's value")
        if not (holds := element.scalar.equals(value)).is_(1):
            self.guards.append(Guard(holds, present_place()))
        return value

    def _draw(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        if not self._with_draws:
            if any(x in self.shadows for x in leaves((args[1:], kwargs))) or (
                args[0] in self.shadows and not name.endswith(("_", "_like"))
            ):
                raise ObstacleError("it draws from a computed distribution")
            self.shadows[result] = self.shadows.constants(result)
            return result
        if kwargs.get("generator") is not None or result.shape[:1] != (N_ENVS,):
            raise ObstacleError("it draws random numbers other than one set for each env")
        numbers = [x for x in args if isinstance(x, int | float)]
        method = {"rand": "uniform_", "randn": "normal_", "randint": "random_"}.get(
            name.removesuffix("_like"), name.removesuffix("_") + "_"
        )
        operands = [x for x in args if isinstance(x, Tensor)]
        if not hasattr(Tensor, method) or len(operands) > name.endswith(("_", "_like")):
            raise ObstacleError(f"torch's {name} isn't supported with a computed distribution")
        self.take(result, f"draw{len(self.draws)}")
        self.draws.append(Draw.of(result, method=method, numbers=numbers))
        return result

    def _varies(self, index: Tensor | None) -> bool:
        if index is None or index not in self.shadows:
            return False
        elements = self.shadows.elements(self.shadows[index])
        return any(x.scalar.operation != "constant" or x.only_if for x in elements)

    def _number(self, value: float) -> Tensor:
        return self.shadows.of([Element(constant(value, "double"))], [])

    def _cast(self, shadow: Tensor, dtype: torch.dtype) -> Tensor:
        kind = kind_of(dtype)
        rounds = kind == "double" and not dtype.is_floating_point

        def cast(x: Scalar) -> Scalar:
            is_whole = (
                x.kind == "i1"
                or x.operation == "trunc"
                or (x.operation == "constant" and x.detail.is_integer())
            )
            return (apply("trunc", x) if rounds and not is_whole else x).to(kind)

        return self.shadows.combine(cast, shadow[..., None], across_envs=True)

    def _where(self, *shadows: Tensor) -> Tensor:
        return self.shadows.combine(where, torch.stack(torch.broadcast_tensors(*shadows), -1))


class _Escapes(TorchFunctionMode):
    """The ways in which values or sizes can reach Python without an operation."""

    def __init__(self, shadows: Shadows) -> None:
        super().__init__()
        self._shadows = shadows

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(getattr(func, "__self__", func), "__name__", "")
        name = name if name == "shape" else getattr(func, "__name__", "")
        if name == "one_hot" and (count := [*args[1:], *(kwargs or {}).values(), -1][0]) > 0:
            # Torch's own asks for the least and the most of all envs.
            return torch.eye(count, dtype=torch.long)[args[0]]
        copies_a_tensor = name.endswith("tensor") and isinstance(args[0], Tensor)
        if name in _LEAVE_TORCH and not copies_a_tensor:
            if any(x in self._shadows for x in leaves(args)):
                raise ObstacleError(f"a tensor's values leave torch, through {name}")
        elif name in ("shape", "size", "numel", "__len__") and self._shadows.is_selection(args[0]):
            raise ObstacleError("Python reads how many numbers a mask selects")
        return func(*args, **(kwargs or {}))


def _read(x: Tensor, places: Sequence[Any]) -> Tensor:
    return torch.ops.aten.index(x, list(places))  # type: ignore[no-any-return]


def _are_distinct(x: Tensor, places: Sequence[Any]) -> bool:
    chosen = _read(torch.arange(x.numel()).view(x.shape), places)
    return len(chosen.unique()) == chosen.numel()


def _spread(by_index: Tensor, x: Tensor, indices: Sequence[Any]) -> Tensor:
    """From the shape of the indices to one that broadcasts with `x[indices]`."""
    used = [n for n, index in enumerate(indices) if index is not None]
    n_used = sum(indices[n].ndim if indices[n].dtype == torch.bool else 1 for n in used)
    leading = used[0] if used == list(range(used[0], used[-1] + 1)) else 0
    return by_index.reshape(*by_index.shape, *[1] * (x.ndim - n_used - leading))
