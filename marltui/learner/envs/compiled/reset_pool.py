"""Starts for the envs that end early, which a scenario object of its own makes for all at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from marltui.learner.envs.compiled.draws import DrawPlayer, DrawRecorder
from marltui.learner.envs.compiled.kernel import LANES
from marltui.learner.envs.compiled.state_table import read_state
from marltui.learner.envs.compiled.variant import Compiled, in_blocks
from marltui.learner.envs.vmas import VmasEnvs
from marltui.learner.envs.vmas_state import restore, snapshot

DEPTH = 4
"""How many starts each env can have. All envs get another whenever one has run out."""


class ResetPool:
    """Its tensors stay in place, for captures."""

    def __init__(self, compiled: Compiled, env: VmasEnvs) -> None:
        self._compiled, self._env, [self._variant] = compiled, env, compiled.variants
        n_blocks, device = -(-env.n_envs // LANES), env.device
        self._rows = torch.tensor(self._variant.reset_rows, dtype=torch.long, device=device)
        shape = DEPTH, n_blocks, len(self._rows), LANES
        self._starts = torch.zeros(shape, dtype=torch.double, device=device)
        self._n_left = torch.zeros(1, n_blocks, 1, LANES, dtype=torch.long, device=device)
        self._resetting = torch.zeros_like(self._n_left, dtype=torch.bool)
        self.n_left = self._n_left.view(-1)[: env.n_envs]
        self._random_states: list[list[Any]] = []
        """From before each filling."""
        self._fillings = self.n_left.new_zeros(DEPTH, env.n_envs)
        """Which of those each start came from."""
        self._recorded: dict[int, DrawRecorder] = {}

    def fill(self) -> None:
        env, supplier = self._env, self._supplier
        if not self._random_states:  # the scenario's settings may have changed meanwhile
            restore(supplier.simulator, snapshot(env.simulator))
        place = self._n_left.clamp_max(DEPTH - 1)
        self._fillings.scatter_(0, place.view(1, -1)[:, : env.n_envs], len(self._random_states))
        self._random_states.append(env.get_random_state())
        supplier.set_random_state(self._random_states[-1])
        supplier.begin_episodes(None)
        env.set_random_state(supplier.get_random_state())
        slots, scan = self._variant.slots, self._compiled.scan(supplier)
        table = read_state(scan, slots, env.n_envs, env.device)
        for row, value in self._variant.reset_constants.items():
            table[:, row] = value
        fresh = in_blocks(table).index_select(1, self._rows)[None]
        self._starts.scatter_(0, place.expand_as(fresh), fresh)
        self._n_left.add_(1).clamp_max_(DEPTH)

    def empty(self) -> None:
        self._n_left.zero_()
        self._random_states, self._recorded = [], {}

    def take(self, which: Tensor, state: Tensor) -> None:
        """Writes those envs' next starts into a kernel's state."""
        self._resetting.view(-1)[: len(which)] = which
        self._n_left.add_(self._resetting, alpha=-1)
        start = self._starts.gather(
            0, self._n_left.clamp_max(DEPTH - 1).expand_as(self._starts[:1])
        )
        old = state.index_select(1, self._rows)
        state.index_copy_(1, self._rows, start.where(self._resetting, old)[0])

    @contextmanager
    def same_draws(self, index: int) -> Iterator[None]:
        """Meanwhile torch gives the random numbers behind the start that this env took last."""
        filling = int(self._fillings[self.n_left[index], index])
        if filling not in self._recorded:
            self._supplier.set_random_state(self._random_states[filling])
            with DrawRecorder(self._env.n_envs) as self._recorded[filling]:
                self._supplier.begin_episodes(None)
        with DrawPlayer(self._recorded[filling].series, index):
            yield

    @cached_property
    def _supplier(self) -> VmasEnvs:
        return VmasEnvs(self._env.settings)
