"""What a centralised critic takes of the groups besides its own."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from marltui.learner.envs.grouped import View
from marltui.learner.envs.spec import GroupSpec, Shapes
from marltui.learner.models.joining import join_agents
from marltui.learner.models.mlp import features
from marltui.learner.models.moments import Normaliser
from marltui.learner.tensors import Tensors

VECTOR = "others"


class Others(NamedTuple):
    specs: Sequence[GroupSpec] = ()
    with_actions: bool = False


class OtherInputs(nn.Module):
    """One vector, after any images that a CNN can take beside its own group's."""

    def __init__(
        self, others: Others, observed: bool, normalised: bool, sizes: Collection[tuple[int, ...]]
    ) -> None:
        """`sizes` are the heights and widths of the images that stay images."""
        super().__init__()
        self.with_actions = others.with_actions and bool(others.specs)
        self._seen = {x.name: x.observation if observed else {} for x in others.specs}
        self.normalisers = nn.ModuleList(
            Normaliser(shapes if normalised else {}) for shapes in self._seen.values()
        )
        self.shapes: Shapes = {}
        width = 0
        for spec in others.specs:
            width += len(spec.agents) * spec.n_encoded * others.with_actions
            for key, shape in self._seen[spec.name].items():
                joined = (*shape[:-1], shape[-1] * len(spec.agents))
                if shape[:-1] in sizes:
                    self.shapes[f"{VECTOR}.{spec.name}.{key}"] = joined
                else:
                    width += math.prod(joined)
        self.shapes |= {VECTOR: (width,)} if width else {}

    def forward(self, view: View) -> Tensors:
        """Groups that the view lacks count as absent."""
        if not (view.others and self.shapes):
            leading, device = (*view.alive.shape[:2], 1), view.alive.device
            return {k: torch.zeros(*leading, *x, device=device) for k, x in self.shapes.items()}
        inputs, parts = {}, []
        for (name, shapes), normaliser in zip(self._seen.items(), self.normalisers, strict=True):
            other = view.others[name]
            for key, entry in normaliser({key: other.observation[key] for key in shapes}).items():
                if (image := f"{VECTOR}.{name}.{key}") in self.shapes:
                    inputs[image] = join_agents(entry, other.alive)
                else:
                    parts.append(join_agents(entry, other.alive))
            if self.with_actions:
                action = other.instead if other.instead.shape[-1] else other.action
                parts.append(join_agents(action, other.alive))
        return inputs | ({VECTOR: features(parts, n_leading=3)} if parts else {})

    def follow(self, view: View, is_step: Tensor) -> None:
        for name, normaliser in zip(self._seen, self.normalisers, strict=True):
            if isinstance(normaliser, Normaliser) and (other := view.others.get(name)):
                normaliser.add(other.observation, other.alive & is_step[..., None])
