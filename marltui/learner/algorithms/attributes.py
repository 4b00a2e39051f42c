"""The attributes that an algorithm's class gives itself, so that it needs no code to be saved."""

from contextlib import suppress
from typing import Any

import torch
from torch import nn

from marltui.errors import UsageError
from marltui.learner.optim.trainable import Trainable
from marltui.learner.tensors import leaves
from marltui.learner.user_state import UnsavableError, packed, unpacked


class Attributes:
    def __init__(self, owner: object, device: torch.device) -> None:
        """What the owner has so far is marltui's, and saved by name."""
        self._owner, self._device = owner, device
        self._others = {*vars(owner), "attributes"}
        self._as_built: dict[str, Any] = {}

    def take_as_built(self, modules: list[Trainable[Any]]) -> None:
        trained = {id(weight) for module in modules for weight in module.weights}
        for name, value in self._own().items():
            parts = (x.parameters() if isinstance(x, nn.Module) else [x] for x in leaves(value))
            weights = [x for part in parts for x in part if getattr(x, "requires_grad", False)]
            if not trained >= set(map(id, weights)):
                raise UsageError(
                    f"{self._name_of(name)} has weights that nothing trains. Pass it to "
                    "add_module(), or call requires_grad_(False) on it."
                )
            if weights or any(isinstance(x, Trainable) for x in leaves(value)):
                self._others.add(name)
        self._as_built = self._packed()

    def unsaved(self) -> list[str]:
        """A warning for each that a resume would find as it was built."""
        warnings = []
        for name, value in self._own().items():
            try:
                packed(value, self._device)
            except UnsavableError as error:
                if not (callable(value) or type(value).__module__.startswith("marltui.")):
                    warnings.append(
                        f"{self._name_of(name)} is left out of checkpoints, since {error}. If it "
                        "changes, give its class state_dict() and load_state_dict()."
                    )
        return warnings

    def state_dict(self) -> dict[str, Any]:
        """Without plain values that are as built: they may follow a setting that has changed."""
        return {
            name: state
            for name, state in self._packed().items()
            if name not in self._as_built or not _alike(state, self._as_built[name])
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        stored = self._as_built | state
        for name in self._packed().keys() - stored.keys():
            delattr(self._owner, name)
        for name, saved in stored.items():
            value = unpacked(saved, self._device, into=vars(self._owner).get(name))
            setattr(self._owner, name, value)

    def fitting(self, state: dict[str, Any]) -> dict[str, Any]:
        """Of a group with more or fewer agents, leaves out those that are built in other shapes."""
        return {
            name: saved
            for name, saved in state.items()
            if _shapes(saved) == _shapes(self._as_built.get(name)) or not _shapes(saved)
        }

    def _own(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self._owner).items() if name not in self._others}

    def _packed(self) -> dict[str, Any]:
        states = {}
        for name, value in self._own().items():
            with suppress(UnsavableError):
                states[name] = packed(value, self._device)
        return states

    def _name_of(self, attribute: str) -> str:
        return f"{type(self._owner).__name__}.{attribute}"


def _shapes(state: Any) -> list[tuple[int, ...]]:
    return [tuple(leaf.shape) for leaf in leaves(state) if getattr(leaf, "ndim", 0)]


def _alike(one: Any, other: Any) -> bool:
    """Tensors never are: they may be random, and a resume may build them from another seed."""
    return not any(hasattr(leaf, "dtype") for leaf in leaves([one, other])) and one == other
