"""Small operations on nests of plain tensors."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
NestT = TypeVar("NestT")
ResultT = TypeVar("ResultT")
_HOLDERS = (dict, tuple, list)


class StepRunner(Protocol):
    """Calls a function from a nest of tensors to another, or does what comes to the same.

    So the function's only other effects must be on tensors, in place. `options` are not tensors.
    """

    def __call__(self, function: Callable[..., ResultT], inputs: Any, *options: Any) -> ResultT: ...


def _call(function: Callable[..., ResultT], inputs: Any, *options: Any) -> ResultT:
    return function(inputs, *options)


directly: StepRunner = _call


def map_tensors(function: Callable[..., Any], nest: NestT, *others: NestT) -> NestT:
    """Apply a function to each tensor in dicts, lists and tuples, or to each set of like ones.

    Torch's pytrees do the same, and took a tenth of a small update's time for it.
    """
    mapped: Any
    rest: tuple[Any, ...] = others
    if isinstance(nest, dict):
        mapped = {k: map_tensors(function, x, *[o[k] for o in rest]) for k, x in nest.items()}
    elif isinstance(nest, tuple | list):
        items = [map_tensors(function, *each) for each in zip(nest, *rest, strict=True)]
        mapped = getattr(nest, "_make", type(nest))(items)
    else:
        mapped = function(nest, *others)
    return mapped  # type: ignore[no-any-return]


def leaves(nest: Any) -> list[Any]:
    if not isinstance(nest, _HOLDERS):
        return [nest]
    found = []
    for part in nest.values() if isinstance(nest, dict) else nest:
        if isinstance(part, _HOLDERS):
            found += leaves(part)
        else:
            found.append(part)
    return found


def builder_of(nest: Any) -> Callable[[Iterator[Any]], Any]:
    """As `restructure`, for a structure that is filled again and again."""
    if not isinstance(nest, _HOLDERS):
        return next
    if isinstance(nest, dict):
        named = [(key, builder_of(part)) for key, part in nest.items()]
        return lambda remaining: {key: build(remaining) for key, build in named}
    make, parts = getattr(nest, "_make", type(nest)), [*map(builder_of, nest)]
    return lambda remaining: make([build(remaining) for build in parts])


def restructure(nest: NestT, tensors: list[Tensor]) -> NestT:
    """The inverse of `leaves`: the nest's structure, with these tensors in it."""
    if len(tensors) != len(leaves(nest)):
        raise ValueError(f"{len(tensors)} tensors can't fill {len(leaves(nest))} places")
    filled: NestT = builder_of(nest)(iter(tensors))
    return filled


def detached(nest: NestT) -> NestT:
    return map_tensors(Tensor.detach, nest)


def take(nest: NestT, index: Any) -> NestT:
    return map_tensors(lambda tensor: tensor[index], nest)


def move(nest: NestT, device: torch.device | str) -> NestT:
    return map_tensors(lambda tensor: tensor.to(device), nest)


def send(nest: NestT, device: torch.device) -> NestT:
    """A move that the host doesn't wait for. Only for small tensors: pinned memory is kept."""

    def sent(tensor: Tensor) -> Tensor:
        if device.type == "cuda" and tensor.is_cpu and tensor.numel() and not tensor.requires_grad:
            return tensor.contiguous().pin_memory().to(device, non_blocking=True)
        return tensor.to(device, non_blocking=tensor.is_cpu)

    return map_tensors(sent, nest)


def fetch(nest: NestT) -> NestT:
    """The nest on the host, after one transfer from each device. What isn't a tensor stays."""
    given = leaves(nest)
    away = [n for n, x in enumerate(given) if isinstance(x, Tensor) and not x.is_cpu]
    if not away:
        return nest
    away.sort(key=lambda n: -given[n].itemsize)  # which keeps each aligned
    for device in {given[n].device for n in away}:
        own = [n for n in away if given[n].device == device]
        flat = [given[n].detach().contiguous().view(-1).view(torch.uint8) for n in own]
        for n, part in zip(own, torch.cat(flat).cpu().split([*map(len, flat)]), strict=True):
            given[n] = part.view(given[n].dtype).view(given[n].shape)
    return restructure(nest, given)


def only_where(mask: Tensor, values: Tensor) -> Tensor:
    """Zero elsewhere. The mask covers the leading dimensions."""
    return values.masked_fill(~mask.reshape(*mask.shape, *[1] * (values.ndim - mask.ndim)), 0)


def either(mask: Tensor, chosen: NestT, otherwise: NestT) -> NestT:
    """`torch.where` for nests. The mask covers the leading dimensions."""

    def pick(one: Tensor, other: Tensor) -> Tensor:
        return one.where(mask.reshape(*mask.shape, *[1] * (one.ndim - mask.ndim)), other)

    return map_tensors(pick, chosen, otherwise)


def masked_mean(values: Tensor, mask: Tensor, dim: tuple[int, ...] | None = None) -> Tensor:
    if values.shape != mask.shape:
        raise ValueError(
            f"a mean over steps takes {list(mask.shape)}, and got {list(values.shape)}"
        )
    return values.where(mask, 0).sum(dim) / mask.sum(dim).clamp_min(1)
