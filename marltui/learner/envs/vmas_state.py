"""A VMAS simulator's state, which VMAS itself has no way to save.

Scenarios keep their state in any attribute that they like. So a snapshot takes every tensor and
number that can be reached from the simulator, and `restore` puts them into a newly built one.
"""

from enum import Enum
from typing import Any

import numpy as np
import torch
from vmas.simulator.core import Entity
from vmas.simulator.environment import Environment

_PLAIN = (torch.Tensor, np.ndarray, np.generic, bool, int, float, str, type(None))


def snapshot(simulator: Environment) -> dict[str, Any]:
    entities = simulator.world.entities
    places = {id(entity): place for place, entity in enumerate(entities)}
    seen = {id(simulator)}

    def attributes(owner: object) -> dict[str, Any]:
        return {name: describe(value) for name, value in vars(owner).items()}

    def describe(value: Any) -> Any:
        if isinstance(value, Entity) and id(value) in places:  # such as an agent's goal
            return {"entity": places[id(value)]}
        if type(value) in _PLAIN or isinstance(value, torch.Tensor | np.generic):
            return value
        if type(value) in (list, tuple):
            return type(value)(map(describe, value))
        if type(value) is dict and all(_is_key(key) for key in value):
            return {"items": [[describe(key), describe(item)] for key, item in value.items()]}
        if _has_state(value) and id(value) not in seen:
            seen.add(id(value))
            return {"attributes": attributes(value)}
        return {"keep": True}  # code or a constant, which the new simulator has too

    return {"entities": list(map(attributes, entities)), "attributes": attributes(simulator)}


def restore(simulator: Environment, saved: dict[str, Any]) -> None:
    entities = simulator.world.entities
    moved: dict[int, torch.Tensor] = {}

    def fill(owner: object, attributes: dict[str, Any]) -> None:
        for name, node in attributes.items():
            vars(owner)[name] = rebuild(node, vars(owner).get(name))

    def rebuild(node: Any, present: Any) -> Any:
        match node:
            case torch.Tensor():
                device = present.device if isinstance(present, torch.Tensor) else simulator.device
                return moved.setdefault(id(node), node.detach().to(device, copy=True))
            case list() | tuple():
                known = list(present) if isinstance(present, list | tuple) else []
                known += [None] * len(node)
                return type(node)(map(rebuild, node, known))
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
