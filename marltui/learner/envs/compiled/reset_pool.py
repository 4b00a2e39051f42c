"""The envs' next starts, which a scenario object of its own makes ahead, for all envs at once."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from marltui.learner.envs.compiled.draws import DrawPlayer, DrawRecorder
from marltui.learner.envs.compiled.kernel import blank_rows, in_blocks
from marltui.learner.envs.compiled.state_table import read_state
from marltui.learner.envs.compiled.variant import Compiled
from marltui.learner.envs.vmas import VmasEnvs
from marltui.learner.envs.vmas_state import restore, snapshot
from marltui.learner.tensors import send

DEPTH = 16
"""How many starts each env can have. One that falls further behind skips its oldest."""


class ResetPool:
    """Each filling gives every env a start. The tensors stay in place, for a capture to use."""

    def __init__(self, compiled: Compiled, env: VmasEnvs) -> None:
        self._compiled, self._env, [self._variant] = compiled, env, compiled.variants
        wanted = set(self._variant.reset_rows)
        self._slots = [slot for slot in self._variant.slots if wanted.intersection(slot.rows)]
        self._read = [row for slot in self._slots for row in slot.rows]
        self._kept = torch.tensor([n for n, row in enumerate(self._read) if row in wanted]).long()
        self._rows = torch.tensor(
            [row for row in self._read if row in wanted], device=env.device
        ).long()
        self._starts = blank_rows(env.n_envs, len(self._rows), env.device).repeat(DEPTH, 1, 1, 1)
        self._next = blank_rows(env.n_envs, 1, env.device)[None].long()
        self._resetting = torch.zeros_like(self._next, dtype=torch.bool)
        self.next = self._next.view(-1)[: env.n_envs]
        """The number of the filling that each env takes its next start from."""
        self._limit = torch.zeros((), dtype=torch.long, device=env.device)
        self.n_fillings = self.furthest = 0
        """`furthest` is the largest of `next`, which whoever reads that keeps up to date."""
        self._random_states = deque[list[Any]](maxlen=DEPTH)
        """The random state from before each filling."""
        self._recorded: dict[int, DrawRecorder] = {}

    @property
    def is_empty(self) -> Tensor:
        """For each env."""
        return self.next >= self._limit

    def top_up(self, n_starts: int) -> None:
        """Until every env has at least so many."""
        if (count := self.furthest + min(n_starts, DEPTH) - self.n_fillings) > 0:
            self._env.set_random_state(self._fill(self._env.get_random_state(), count))

    def empty(self) -> None:
        if self.n_fillings:
            self._next.zero_()
            self._limit.zero_()
            self._random_states.clear()
            self.n_fillings, self.furthest, self._recorded = 0, 0, {}

    def take(self, which: Tensor, state: Tensor) -> None:
        """Writes those envs' next starts into a kernel's state."""
        self._resetting.view(-1)[: len(which)].copy_(which)
        start = self._starts.gather(0, (self._next % DEPTH).expand_as(self._starts[:1]))
        old = state.index_select(1, self._rows)
        state.index_copy_(1, self._rows, start.where(self._resetting, old)[0])
        self._next += self._resetting

    def is_in_step(self) -> bool:
        """Whether every env takes its next start from the same filling."""
        return int(self.next.min()) == self.furthest

    def random_state_of(self, index: int) -> list[Any]:
        """From before the filling that this env took its last start from."""
        return self._random_states[int(self.next[index]) - 1 - self.n_fillings]

    @contextmanager
    def same_draws(self, index: int) -> Iterator[None]:
        """Within this, torch gives the random numbers behind the start that this env took last."""
        if (filling := int(self.next[index]) - 1) not in self._recorded:
            self._supplier.set_random_state(self.random_state_of(index))
            with DrawRecorder(self._env.n_envs) as self._recorded[filling]:
                self._supplier.begin_episodes(None)
        with DrawPlayer(self._recorded[filling].series, index):
            yield

    def state_dict(self) -> dict[str, Any]:
        """The starts are made again from their random states."""
        return {"random": [*self._random_states], "next": self.next, "fillings": self.n_fillings}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.empty()
        self.n_fillings = state["fillings"] - len(state["random"])
        for of_torch, *others in state["random"]:
            self._fill([of_torch.clone(), *others], 1)
        self.next.copy_(state["next"])
        self.furthest = int(state["next"].max())

    def _fill(self, random_state: list[Any], count: int) -> list[Any]:
        """Returns the random state after them. A pool's resets draw only from torch."""
        supplier, tables = self._supplier, []
        if not self._random_states:  # the scenario's settings may have changed meanwhile
            restore(supplier.simulator, snapshot(self._env.simulator))
        supplier.set_random_state(random_state)
        with supplier.resetting() as reset:
            for _ in range(count):
                self._random_states.append([torch.get_rng_state(), *random_state[1:]])
                reset()
                if len(self._random_states) == 1 or not self._variant.resets_keep_holders:
                    self._scan = self._compiled.scan(supplier)
                tables.append(read_state(self._scan, self._slots))
        stacked = torch.stack(tables)
        for row, value in self._variant.reset_constants.items():
            stacked[..., self._read.index(row)] = value
        for fresh in send(in_blocks(stacked.index_select(2, self._kept)), self._env.device):
            self._starts[self.n_fillings % DEPTH].copy_(fresh)
            self._recorded.pop(self.n_fillings - DEPTH, None)
            self.n_fillings += 1
        self._limit.fill_(self.n_fillings)
        self._next.clamp_min_(self.n_fillings - DEPTH)
        return supplier.get_random_state()

    @cached_property
    def _supplier(self) -> VmasEnvs:
        return VmasEnvs(replace(self._env.settings, device=torch.device("cpu")))
