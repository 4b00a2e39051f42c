"""One variant's kernels and every env's state, whose tensors stay in place for captures."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from marltui.learner.envs.compiled.kernel import Kernel, blank_rows, by_env, in_blocks
from marltui.learner.envs.compiled.shadows import LARGEST_INTEGER
from marltui.learner.envs.compiled.state_scan import StateScan
from marltui.learner.envs.compiled.state_table import (
    Replacements,
    count_rows,
    read_state,
    write_state,
)
from marltui.learner.envs.compiled.variant import Variant, nested
from marltui.learner.tensors import Tensors, map_tensors, send, take


class Runner:
    def __init__(self, variant: Variant, n_envs: int, device: torch.device) -> None:
        self.variant, self._n_envs = variant, n_envs
        self.step = Kernel(variant.step, n_envs, device)
        self.observe = Kernel(variant.observe, n_envs, device) if variant.observe else None
        self.replacements: Replacements | None = None
        """The replacements that VMAS made when it last replayed one of this kernel's steps."""
        self._inputs = [(*port.key, getattr(torch, port.dtype)) for port in variant.step.inputs]
        self._integers = [n for x in variant.slots if x.dtype == "int64" for n in x.rows]
        [self._steps_row] = next(x.rows for x in variant.slots if x.path == "env.steps")
        self.state = blank_rows(n_envs, count_rows(variant.slots), device)
        self._drawing = [x for x in (self.step, self.observe) if x]
        self._drawn_ahead: dict[int, list[list[Tensor]]] = {}
        """By the length of a batch: each of those kernels' draws, with the steps in front."""
        self._drawn: list[list[Tensor]] = []

    def load(self, scan: StateScan) -> bool:
        """Take the simulator's state. Returns False if that has too large an integer."""
        table = read_state(scan, self.variant.slots)
        self.state.copy_(in_blocks(table))
        return not (table[:, self._integers].abs() > LARGEST_INTEGER[torch.int64]).any()

    def unload(self, scan: StateScan, has_moved_on: bool) -> None:
        """`has_moved_on` is true if the kernel has done anything that the simulator hasn't."""
        table = by_env(self.state, self._n_envs).cpu()
        if has_moved_on and self.replacements is not None:
            # A reset may have parted what a step leaves as views.
            self.replacements.make(scan, with_views=bool(table[:, self._steps_row].all()))
        write_state(scan, self.variant.slots, table)

    def draw_ahead(self, draw: Callable[..., Any], n_steps: int, most: int) -> list[Any]:
        """`draw` fills one step's tensors, by kernel. Returns what it gave for each step."""
        if not any(kernel.draws for kernel in self._drawing):
            return []
        shapes = [[x.new_empty(most, *x.shape) for x in kernel.draws] for kernel in self._drawing]
        self._drawn = self._drawn_ahead.setdefault(most, shapes)
        on_host = map_tensors(lambda x: torch.empty_like(x[:n_steps], device="cpu"), self._drawn)
        results = [draw(step, take(on_host, step)) for step in range(n_steps)]
        sent = send(on_host, self.state.device)
        map_tensors(lambda own, new: own[:n_steps].copy_(new), self._drawn, sent)
        return results

    def take_draws(self, step: Tensor) -> None:
        for kernel, drawn in zip(self._drawing, self._drawn, strict=False):
            for own, ahead in zip(kernel.draws, drawn, strict=True):
                own.copy_(ahead.index_select(0, step)[0])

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
        """Returns every env's observations after a reset."""
        assert self.observe is not None
        outputs = self.observe(self.state, [], only_if)
        self.observe.commit(self.state, only_if)
        observations: dict[str, Tensors] = nested(self.observe.code, outputs)["observation"]
        return observations
