"""A batch as it is played: each step is written in place, in operations of fixed shapes."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from marltui.learner.data.episodes import Tally
from marltui.learner.data.experience import Counts, Decision, Experience, Rows, rounded_up, rows_at
from marltui.learner.data.summary import Summary
from marltui.learner.envs.grouped import Outcome, View
from marltui.learner.envs.info import MOST_INFO_KEYS
from marltui.learner.tensors import fetch, leaves, map_tensors

FIRST_SPARE_ROWS = 8


class StepRecord(NamedTuple):
    """One step of every env."""

    view: View
    decision: Decision
    outcome: Outcome


class Batch(NamedTuple):
    experience: dict[str, Experience]
    episodes: Summary
    """On the host."""


class Rollout:
    """Each env has a row for each step, and spare ones for the last views of its episodes."""

    def __init__(self, records: dict[str, StepRecord], step: Tally, n_steps: int) -> None:
        """Takes only the shapes of this step."""
        self.n_steps, self._n_envs, device = n_steps, len(step.over), step.over.device
        self.time = torch.zeros(1, dtype=torch.long, device=device)
        self._ends = torch.zeros(self._n_envs, dtype=torch.long, device=device)
        """How many episodes each env has finished in this batch."""
        self._tally = map_tensors(
            lambda x: x.new_zeros(len(x), n_steps, *x.shape[1:]),
            step._replace(info={name: {} for name in records}),
        )
        self._rows = {name: as_rows(record, step.over) for name, record in records.items()}
        self._summary_width = FIRST_SPARE_ROWS + 2
        self.width = 0
        """Of each env's rows. When it changes, they are in new tensors."""
        self._widen(n_steps + 1 + min(FIRST_SPARE_ROWS, math.ceil(n_steps / 8)))

    def begin(self) -> None:
        for x in leaves([self.time, self._ends, [rows[1:] for rows in self._rows.values()]]):
            x.zero_()
        for x in leaves(self._tally.info):
            x.fill_(torch.nan)

    def has_room(self) -> Tensor:
        """A step that isn't taken for lack of room is written too, which takes one more row."""
        return self._ends.amax() < self.width - self.n_steps - 1

    def make_room(self) -> None:
        if not self.has_room():
            self._widen(2 * self.width - self.n_steps)

    def write(self, records: dict[str, StepRecord], step: Tally, taken: Tensor | bool) -> None:
        """If the step wasn't `taken`, the next one is written over it."""
        places = self._firsts + self._ends + self.time
        for name, record in records.items():
            _put(self._rows[name], 0, places, as_rows(record, step.over))
            _put(self._rows[name].view, 0, places + 1, record.outcome.view)
        for name, info in step.info.items():  # a key may come and go from step to step
            columns = self._tally.info[name]
            for key in (x for x in info if x not in columns and len(columns) <= MOST_INFO_KEYS):
                columns[key] = torch.full_like(self._tally.returns[name], torch.nan)
            for key in (x for x in info if x in columns):
                _put(columns[key], 1, self.time, info[key][:, None])
        bare = map_tensors(lambda x: x[:, None], step._replace(info={}))
        _put(self._tally._replace(info={}), 1, self.time, bare)
        self._ends += step.over & taken
        self.time += taken

    def finish(self, max_steps: int | None) -> Batch:
        """This waits for the device. The batch shares no memory with the rollout."""
        while True:  # twice only if more has ended than ever before
            summary = fetch(Summary.of(self._tally, self._summary_width))
            if summary.n_needed <= self._summary_width:
                break
            self._summary_width = 2 * int(summary.n_needed)
        n_trajectories = int(summary.steps.over[:, :-1].sum()) + self._n_envs
        longest = int(summary.steps.length.fmin(summary.times + 1).max())
        longest = longest if longest == max_steps else min(rounded_up(longest), self.n_steps)
        counts = Counts(self._n_envs * self.n_steps, n_trajectories, longest)

        sizes = 1 + self._tally.over.long()
        sizes[:, -1].fill_(2)
        grid = sizes.flatten().cumsum(0).view_as(sizes) - sizes
        in_use = torch.arange(self.width, device=sizes.device) < sizes.sum(1, keepdim=True)
        # Padding leaves the rows only a few lengths to have.
        ends = min(2 ** math.ceil(math.log2(n_trajectories / self._n_envs)), self.n_steps)
        n_rows, blank = self._n_envs * (self.n_steps + ends), in_use.numel()
        places = in_use.flatten().nonzero_static(size=n_rows, fill_value=blank)[:, 0]
        rows = {name: counts.hold_for(rows_at(x, places)) for name, x in self._rows.items()}
        return Batch({name: Experience(x, grid) for name, x in rows.items()}, summary)

    def _widen(self, width: int) -> None:
        """One blank row comes after those of the envs."""

        def widened(old: Tensor) -> Tensor:
            new = old.new_zeros(self._n_envs * width + 1, *old.shape[1:])
            if self.width:
                by_env = (x[:-1].unflatten(0, (self._n_envs, -1)) for x in (new, old))
                next(by_env)[:, : self.width].copy_(next(by_env))
            return new

        self._rows, self.width = map_tensors(widened, self._rows), width
        self._firsts = torch.arange(self._n_envs, device=self.time.device) * width


def as_rows(record: StepRecord, like: Tensor) -> Rows:
    view, decision, outcome = record
    is_step = torch.ones_like(like)
    return Rows(view, decision, outcome.reward, outcome.terminated, is_step, outcome.info)


def _put(table: object, dim: int, places: Tensor, values: object) -> None:
    def put(column: Tensor, own: Tensor) -> None:
        if column.numel():
            column.index_copy_(dim, places, own)

    map_tensors(put, table, values)
