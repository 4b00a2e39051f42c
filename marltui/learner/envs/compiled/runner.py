"""One variant's kernels, with every env's state. Its tensors stay in place, for captures."""

from typing import Any

import torch
from torch import Tensor

from marltui.learner.envs.compiled.kernel import LANES, Kernel
from marltui.learner.envs.compiled.survey import Survey, read_state, write_state
from marltui.learner.envs.compiled.variant import Variant, by_env, in_blocks, nested
from marltui.learner.tensors import Tensors

MOST_SPARES = 4
"""For each env. They are made for all envs at once, whenever one has run out."""


class Runner:
    def __init__(self, variant: Variant, n_envs: int, device: torch.device) -> None:
        self.variant, self._n_envs, self._device = variant, n_envs, device
        self._step = Kernel(variant.step, n_envs, device)
        self._observe = Kernel(variant.observe, n_envs, device) if variant.observe else None
        self._inputs = [(*port.key, getattr(torch, port.dtype)) for port in variant.step.inputs]
        self._reset_rows = torch.tensor(variant.reset_rows, dtype=torch.long, device=device)
        n_blocks, n_rows = -(-n_envs // LANES), sum(slot.n_rows for slot in variant.slots)
        self._state = torch.zeros(n_blocks, n_rows, LANES, dtype=torch.double, device=device)
        self._spares = self._state.new_zeros(MOST_SPARES, n_blocks, len(self._reset_rows), LANES)
        self._n_spares = torch.zeros(1, n_blocks, 1, LANES, dtype=torch.long, device=device)
        self._resetting = torch.zeros_like(self._n_spares, dtype=torch.bool)
        self.n_spares = self._n_spares.view(-1)[:n_envs]

    def load(self, survey: Survey) -> None:
        self._state.copy_(self._read(survey))

    def unload(self, survey: Survey) -> None:
        write_state(survey, self.variant.slots, by_env(self._state, self._n_envs))

    def try_step(
        self,
        actions: dict[str, Tensors],
        generator: torch.Generator | None = None,
        only_if: Tensor | None = None,
    ) -> dict[str, Any]:
        """The state moves on only with `commit`."""
        inputs = [actions[group][head].to(kind).contiguous() for group, head, kind in self._inputs]
        return nested(self.variant.step, self._step(self._state, inputs, generator, only_if))

    def commit(self, only_if: Tensor | None = None) -> None:
        self._step.commit(self._state, only_if)

    def add_spares(self, survey: Survey) -> None:
        """From a simulator whose envs have all been reset."""
        fresh = self._read(survey).index_select(1, self._reset_rows)[None]
        self._spares.scatter_(0, self._n_spares.clamp_max(MOST_SPARES - 1).expand_as(fresh), fresh)
        self._n_spares.add_(1).clamp_max_(MOST_SPARES)

    def reset(
        self, which: Tensor, generator: torch.Generator | None = None, only_if: Tensor | None = None
    ) -> dict[str, Tensors]:
        """From their spares. Returns every env's observations."""
        assert self._observe is not None
        self._resetting.view(-1)[: self._n_envs] = which
        self._n_spares.add_(self._resetting, alpha=-1)
        spare = self._spares.gather(
            0, self._n_spares.clamp_max(MOST_SPARES - 1).expand_as(self._spares[:1])
        )
        old = self._state.index_select(1, self._reset_rows)
        self._state.index_copy_(1, self._reset_rows, spare.where(self._resetting, old)[0])
        outputs = self._observe(self._state, [], generator, only_if)
        self._observe.commit(self._state, only_if)
        observations: dict[str, Tensors] = nested(self._observe.code, outputs)["observation"]
        return observations

    def _read(self, survey: Survey) -> Tensor:
        return in_blocks(read_state(survey, self.variant.slots, self._n_envs, self._device))
