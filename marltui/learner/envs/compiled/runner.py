"""One variant's kernels, with every env's state. Its tensors stay in place, for captures."""

from typing import Any

import torch
from torch import Tensor

from marltui.learner.envs.compiled.kernel import LANES, Kernel
from marltui.learner.envs.compiled.shadows import LARGEST_INTEGER
from marltui.learner.envs.compiled.state_scan import StateScan
from marltui.learner.envs.compiled.state_table import (
    Replacements,
    read_state,
    rows_of,
    write_state,
)
from marltui.learner.envs.compiled.variant import Variant, by_env, in_blocks, nested
from marltui.learner.tensors import Tensors


class Runner:
    def __init__(self, variant: Variant, n_envs: int, device: torch.device) -> None:
        self.variant, self._n_envs, self._device = variant, n_envs, device
        self.step = Kernel(variant.step, n_envs, device)
        self.observe = Kernel(variant.observe, n_envs, device) if variant.observe else None
        self.replacements: Replacements | None = None
        """As VMAS made them, when it last replayed one of this kernel's steps."""
        self._inputs = [(*port.key, getattr(torch, port.dtype)) for port in variant.step.inputs]
        rows = rows_of(variant.slots)
        self._integers = [n for x in variant.slots if x.dtype == "int64" for n in rows[x.path]]
        self._episode_steps = rows["env.steps"].start
        shape = -(-n_envs // LANES), sum(map(len, rows.values())), LANES
        self.state = torch.zeros(shape, dtype=torch.double, device=device)

    def load(self, scan: StateScan) -> bool:
        """False if the simulator has an integer that a kernel can't hold."""
        table = read_state(scan, self.variant.slots, self._n_envs, self._device)
        self.state.copy_(in_blocks(table))
        return not (table[:, self._integers].abs() > LARGEST_INTEGER[torch.int64]).any()

    def unload(self, scan: StateScan, has_moved_on: bool) -> None:
        """`has_moved_on` is true if the kernel has done anything that the simulator hasn't."""
        if has_moved_on and self.replacements is not None:
            # A reset may have parted what a step leaves as views.
            self.replacements.make(scan, with_views=bool(self.episode_steps().all()))
        write_state(scan, self.variant.slots, by_env(self.state, self._n_envs))

    def episode_steps(self) -> Tensor:
        return self.state[:, self._episode_steps].flatten()[: self._n_envs]

    def inputs(self, actions: dict[str, Tensors]) -> list[Tensor]:
        return [actions[group][head].to(kind).contiguous() for group, head, kind in self._inputs]

    def try_step(
        self, actions: dict[str, Tensors], only_if: Tensor | None = None
    ) -> dict[str, Any]:
        """The state moves on only with `commit`."""
        return nested(self.variant.step, self.step(self.state, self.inputs(actions), only_if))

    def commit(self, only_if: Tensor | None = None) -> None:
        self.step.commit(self.state, only_if)

    def can_look(self) -> bool:
        assert self.observe is not None
        return not (self.observe.code.guards and self.observe(self.state, [])[-1].any())

    def look(self, only_if: Tensor | None = None) -> dict[str, Tensors]:
        """Every env's observations, after a reset."""
        assert self.observe is not None
        outputs = self.observe(self.state, [], only_if)
        self.observe.commit(self.state, only_if)
        observations: dict[str, Tensors] = nested(self.observe.code, outputs)["observation"]
        return observations
