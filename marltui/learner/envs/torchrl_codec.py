"""The codec of envs that give and take tensors, as TorchRL's specs describe them."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torchrl.data import TensorSpec

from marltui.errors import UsageError
from marltui.learner.envs.codec import Codec, Seen
from marltui.learner.envs.info import dotted_leaves
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.envs.torchrl_specs import action_mask_in, as_action, as_observation
from marltui.learner.tensors import Tensors


class TensorCodec(Codec):
    def __init__(
        self,
        groups: Mapping[str, GroupSpec],
        actions: Mapping[str, Mapping[str, TensorSpec]],
        turn_based: bool = False,
    ) -> None:
        """`actions` has each agent's specs, by their dotted paths."""
        self._own = {agent: own for group in groups.values() for agent, own in group.own.items()}
        self._actions, self.left_out = actions, "waiting" if turn_based else "gone"

    def read(self, agent: str, given: Any) -> Seen:
        shapes = self._own[agent].observation
        entries = dict(
            dotted_leaves(given, "" if isinstance(given, Mapping) else next(iter(shapes)))
        )
        observation = {}
        for name, shape in shapes.items():
            # VMAS gives only what is under `observation`.
            key = next((x for x in (name.removeprefix("observation."), name) if x in entries), None)
            if key is None:
                raise UsageError(f"{name} is missing.")
            observation[name] = entry = as_observation(_tensor(entries.pop(key)))
            if entry.shape[1:] != shape:
                raise UsageError(f"{name} has shape {tuple(entry.shape[1:])}, and not {shape}.")

        flags = {
            key: _tensor(x).bool().reshape(len(entry), -1)
            for key, x in entries.items()
            if key in ("done", "terminated", "mask") or key.startswith("action_mask")
        }
        here = torch.ones(len(entry), dtype=torch.bool)
        for key in flags.keys() & {"done", "terminated"}:
            here &= ~flags[key][:, 0]
        moves = flags["mask"][:, 0] if "mask" in flags else here
        alive = here if self.left_out == "waiting" else moves
        return Seen(observation, action_mask_in(flags), alive, moves)

    def write(self, agent: str, heads: Tensors) -> Any:
        nested: dict[str, Any] = {}
        for name, spec in self._actions[agent].items():
            *path, last = name.split(".")
            place = nested
            for key in path:
                place = place.setdefault(key, {})
            place[last] = as_action(name, spec, heads).clone()
        return next(iter(nested.values())) if len(nested) == 1 else nested


def _tensor(value: Any) -> Tensor:
    return torch.as_tensor(value, device="cpu")
