"""Small operations on nests of plain tensors."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

Tensors = dict[str, Tensor]
NestT = TypeVar("NestT")


def map_tensors(function: Callable[..., Tensor], nest: NestT, *others: NestT) -> NestT:
    """Apply a function to each tensor in dicts and named tuples, or to each set of like ones."""
    mapped: NestT = pytree.tree_map(function, nest, *others)
    return mapped


def leaves(nest: Any) -> list[Tensor]:
    return pytree.tree_leaves(nest)


def refill(nest: NestT, tensors: list[Tensor]) -> NestT:
    """The inverse of `leaves`: the nest's structure and devices, with these tensors in it."""
    stored = pytree.tree_unflatten(tensors, pytree.tree_structure(nest))
    return map_tensors(lambda old, new: new.to(old.device), nest, stored)


def take(nest: NestT, index: Any) -> NestT:
    return map_tensors(lambda tensor: tensor[index], nest)


def move(nest: NestT, device: torch.device) -> NestT:
    return map_tensors(lambda tensor: tensor.to(device), nest)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    if values.shape != mask.shape:
        raise ValueError(f"values {tuple(values.shape)} don't match mask {tuple(mask.shape)}")
    return values.where(mask, 0).sum() / mask.sum().clamp_min(1)
