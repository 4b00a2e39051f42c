"""A VMAS simulator's state, which VMAS itself has no way to save.

Scenarios keep their state in any attribute that they like. So a snapshot takes every tensor and
number that can be reached from the simulator, and `restore` puts them into a newly built one.
Tensors that are views of one another stay so.
"""

from collections import deque
from enum import Enum
from typing import Any

import numpy as np
import torch
from vmas.simulator.core import Entity
from vmas.simulator.environment import Environment

from marltui.runs.migrations.vmas import find_views

_PLAIN = (np.ndarray, bool, int, float, str, type(None))


def snapshot(simulator: Environment) -> dict[str, Any]:
    entities = simulator.world.entities
    places = {id(entity): place for place, entity in enumerate(entities)}
    seen, copies = {id(simulator)}, dict[tuple[int, torch.dtype], torch.Tensor]()

    def describe_tensor(tensor: torch.Tensor) -> Any:
        """Each storage is copied once, whole. Any other tensor in it is a view of that copy."""
        if not tensor.numel() or tensor.layout != torch.strided:
            return tensor
        size = tensor.untyped_storage().nbytes() // tensor.itemsize
        is_whole = tensor.is_contiguous() and tensor.numel() == size
        if (key := (tensor.untyped_storage().data_ptr(), tensor.dtype)) not in copies:
            copies[key] = (
                (tensor if is_whole else tensor.as_strided([size], [1], 0)).detach().clone()
            )
        if is_whole and copies[key].shape == tensor.shape:
            return copies[key]
        return {
            "view": copies[key],
            "as": [[*tensor.shape], tensor.stride(), tensor.storage_offset()],
        }

    def attributes(owner: object) -> dict[str, Any]:
        return {name: describe(value) for name, value in vars(owner).items()}

    def describe(value: Any) -> Any:
        if isinstance(value, Entity) and id(value) in places:  # such as an agent's goal
            return {"entity": places[id(value)]}
        if isinstance(value, torch.Tensor):
            return describe_tensor(value)
        if type(value) in _PLAIN or isinstance(value, np.generic):
            return value
        if type(value) in (list, tuple):
            return type(value)(map(describe, value))
        if type(value) is deque:
            return {"deque": [*map(describe, value)], "maxlen": value.maxlen}
        if type(value) is dict and all(_is_key(key) for key in value):
            return {"items": [[describe(key), describe(item)] for key, item in value.items()]}
        if _has_state(value) and id(value) not in seen:
            seen.add(id(value))
            return {"attributes": attributes(value)}
        return {"keep": True}  # code or a constant, which the new simulator has too

    described = {"entities": list(map(attributes, entities)), "attributes": attributes(simulator)}
    return described | {"has_views": True}


def restore(simulator: Environment, saved: dict[str, Any]) -> None:
    entities = simulator.world.entities
    moved: dict[int, torch.Tensor] = {}
    find_views(saved, lambda: snapshot(simulator))

    def fill(owner: object, attributes: dict[str, Any]) -> None:
        for name, node in attributes.items():
            vars(owner)[name] = rebuild(node, vars(owner).get(name))

    def rebuild(node: Any, present: Any) -> Any:
        match node:
            case torch.Tensor():
                if id(node) not in moved:
                    like = present if isinstance(present, torch.Tensor) else simulator
                    moved[id(node)] = node.detach().to(like.device, copy=True)
                return moved[id(node)]
            case {"view": whole, "as": layout}:
                return rebuild(whole, present).as_strided(*layout)
            case list() | tuple():
                known = list(present) if isinstance(present, list | tuple) else []
                known += [None] * len(node)
                return type(node)(map(rebuild, node, known))
            case {"deque": items, "maxlen": maxlen}:
                return deque(rebuild(items, list(present or ())), maxlen)
            case {"entity": place}:
                return entities[place]
            case {"items": items}:
                pairs = [(rebuild(key, None), item) for key, item in items]
                return {key: rebuild(item, (present or {}).get(key)) for key, item in pairs}
            case {"attributes": attributes} if present is not None:
                fill(present, attributes)
        return present if isinstance(node, dict) else node

    for entity, attributes in zip(entities, saved["entities"], strict=True):
        fill(entity, attributes)
    fill(simulator, saved["attributes"])


def _is_key(key: object) -> bool:
    return isinstance(key, str | int | Entity)


def _has_state(value: object) -> bool:
    is_space = type(value).__module__.startswith("gym")
    return hasattr(value, "__dict__") and not (
        callable(value) or is_space or isinstance(value, Enum)
    )
