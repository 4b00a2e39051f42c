"""Tracing reads and writes by index or by mask."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, Protocol

import torch
from torch import Tensor

from marltui.learner.envs.compiled.obstacle import ObstacleError
from marltui.learner.envs.compiled.shadows import Element, Shadows

NAMES = ("index", "index_put", "gather", "scatter", "index_select")
# An index that isn't known beforehand costs a comparison for each place that it might name.
MOST_PLACES = 256


class _Tracer(Protocol):
    shadows: Shadows

    def shadow_as(self, dtype: torch.dtype, value: Tensor | float) -> Tensor: ...
    def __enter__(self) -> Any: ...
    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> Any: ...


class Indexing:
    def __init__(self, tracer: _Tracer) -> None:
        self._tracer, self.shadows = tracer, tracer.shadows

    def __call__(self, func: Any, name: str, args: Any, kwargs: Any) -> Tensor:
        """Traces every way of indexing as a read or a write of `x[indices]`."""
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
        written = [self._tracer.shadow_as(x.dtype, value) for value in values]
        if masks := [i for i in indices if self._varies(i) and i.dtype == torch.bool]:
            return self._masked(func, args, indices, masks, written)
        choices = list(self._choices(x, indices, wraps=name in ("index", "index_put")))
        result: Tensor = func(*args)

        if writes:
            for places, is_chosen in choices:
                own = written[0]
                if is_chosen is not None:
                    if not _are_distinct(before, places):
                        raise ObstacleError("it may write to one place twice")
                    own = self.shadows.where(is_chosen, own, _read(before, places))
                torch.ops.aten.index_put_(before, places, own)
            self.shadows[result] = before
            return result
        shadow = _read(before, choices[0][0])
        for places, is_chosen in choices[1:]:
            assert is_chosen is not None
            shadow = self.shadows.where(is_chosen, _read(before, places), shadow)
        self.shadows[result] = shadow.view(result.shape)
        return result

    def _choices(
        self, x: Tensor, indices: list[Any], wraps: bool
    ) -> Iterator[tuple[list[Any], Tensor | None]]:
        """Yields each value that the traced indices might have, with flags for where they do."""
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
            with self._tracer:
                least = -x.shape[n] if wraps else 0
                bool(((indices[n] >= least) & (indices[n] < x.shape[n])).all())  # a guard
                wrapped[n] = indices[n] % x.shape[n]
        for chosen in product(*(range(x.shape[n]) for n in traced)):
            places, flags = list(indices), []
            for n, place in zip(traced, chosen, strict=True):
                places[n] = torch.full(indices[n].shape, place)
                with self._tracer:
                    flags.append(wrapped[n] == place)
            with self._tracer:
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
        if any(flag.only_if for flag in flags_each):
            raise ObstacleError("it selects by a mask within a mask")
        if not written:
            result = _read(x, places)
            selected = [
                Element(each.scalar, each.envs | flag.envs, flag.scalar)
                for each, flag in zip(self.shadows.elements(shadow), flags_each, strict=True)
            ]
            self.shadows[result] = self.shadows.of(selected, result.shape)
            return result
        values = self.shadows.elements(written[0].expand(shadow.shape))
        for value, flag in zip(values, flags_each, strict=True):
            if (value.envs or value.only_if) and value.only_if is not flag.scalar:
                raise ObstacleError("it writes through a mask what another mask selected")
        plain = self.shadows.of([each._replace(only_if=None) for each in values], shadow.shape)
        after = torch.ops.aten.index_put(
            self.shadows[x], places, self.shadows.where(spread, plain, shadow)
        )
        chosen = _spread(mask.flatten(), x, places)
        changed: Tensor = func(x, places, args[2].to(x.dtype).where(chosen, _read(x, places)))
        self.shadows[changed] = after
        return changed

    def _varies(self, index: Tensor | None) -> bool:
        if index is None or index not in self.shadows:
            return False
        elements = self.shadows.elements(self.shadows[index])
        return any(x.scalar.operation != "constant" or x.only_if for x in elements)


def _read(x: Tensor, places: Sequence[Any]) -> Tensor:
    return torch.ops.aten.index(x, list(places))  # type: ignore[no-any-return]


def _are_distinct(x: Tensor, places: Sequence[Any]) -> bool:
    chosen = _read(torch.arange(x.numel()).view(x.shape), places)
    return len(chosen.unique()) == chosen.numel()


def _spread(by_index: Tensor, x: Tensor, indices: Sequence[Any]) -> Tensor:
    """Takes the shape of the indices to one that broadcasts with `x[indices]`."""
    used = [n for n, index in enumerate(indices) if index is not None]
    n_used = sum(indices[n].ndim if indices[n].dtype == torch.bool else 1 for n in used)
    leading = used[0] if used == list(range(used[0], used[-1] + 1)) else 0
    return by_index.reshape(*by_index.shape, *[1] * (x.ndim - n_used - leading))
