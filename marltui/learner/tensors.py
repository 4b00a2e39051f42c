"""Small operations on nests of plain tensors."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

Tensors = dict[str, Tensor]
NestT = TypeVar("NestT")


def map_tensors(function: Callable[..., Any], nest: NestT, *others: NestT) -> NestT:
    """Apply a function to each tensor in dicts and named tuples, or to each set of like ones."""
    mapped: NestT = pytree.tree_map(function, nest, *others)
    return mapped


def leaves(nest: Any) -> list[Tensor]:
    return pytree.tree_leaves(nest)


def restructure(nest: NestT, tensors: list[Tensor]) -> NestT:
    """The inverse of `leaves`: the nest's structure, with these tensors in it."""
    refilled: NestT = pytree.tree_unflatten(tensors, pytree.tree_structure(nest))
    return refilled


def detached(nest: NestT) -> NestT:
    return map_tensors(Tensor.detach, nest)


def take(nest: NestT, index: Any) -> NestT:
    return map_tensors(lambda tensor: tensor[index], nest)


def move(nest: NestT, device: torch.device | str) -> NestT:
    return map_tensors(lambda tensor: tensor.to(device), nest)


def only_where(mask: Tensor, values: Tensor) -> Tensor:
    """Zero elsewhere. The mask covers the leading dimensions."""
    return values.masked_fill(~mask.reshape(*mask.shape, *[1] * (values.ndim - mask.ndim)), 0)


def masked_mean(values: Tensor, mask: Tensor, dim: tuple[int, ...] | None = None) -> Tensor:
    if values.shape != mask.shape:
        raise ValueError(f"values {tuple(values.shape)} don't match mask {tuple(mask.shape)}")
    return values.where(mask, 0).sum(dim) / mask.sum(dim).clamp_min(1)
