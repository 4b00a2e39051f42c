"""A group's experience, laid out so that every observation is stored once."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from marltui.learner.envs.grouped import Outcome, View
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.tensors import NestT, Tensors, leaves, map_tensors, take

MOST_RECENT_FRAMES, MOST_RECENT_BYTES = 4096, 32 * 2**20
RECENT_WINDOW = 16
MOST_BYTES_JOINED = 2**20


class Decision(NamedTuple):
    action: Tensors
    log_prob: Tensor
    rnn_state: Tensor
    """The policy's, before the step. Of width 0 unless it is recurrent."""


class Rows(NamedTuple):
    """Steps, one trajectory after another. Tensors are `[rows, agents, ...]`.

    A trajectory ends with a row that holds only its last view, so the view after any step is in
    the next row, also where a time limit or the end of the batch cut the episode short.
    """

    view: View
    decision: Decision
    reward: Tensor
    terminated: Tensor
    is_step: Tensor
    """`[rows]`: false for those closing rows."""

    # Indexed by `[batch, time]`, the same tuple holds a batch of sequences.

    @property
    def live(self) -> Tensor:
        """Where an agent took a step, and so where a loss counts."""
        return self.view.alive & self.is_step[..., None]

    @property
    def mean_reward(self) -> Tensor:
        """For each agent that took a step, the mean of all their rewards."""
        n_live = self.live.sum(-1, keepdim=True).clamp_min(1)
        return (self.reward.where(self.live, 0).sum(-1, keepdim=True) / n_live).where(self.live, 0)

    @property
    def first_rnn_state(self) -> Tensor:
        return self.decision.rnn_state[:, 0]


class Experience(NamedTuple):
    rows: Rows
    grid: Tensor
    """`[envs, time]`: the row of each step."""


class StepRecord(NamedTuple):
    """One step of every env."""

    view: View
    decision: Decision
    outcome: Outcome


def lay_out(steps: list[StepRecord], episode_over: Tensor) -> Experience:
    """`episode_over` is `[envs, time]`."""
    closes = episode_over.clone()
    closes[:, -1] = True
    sizes = 1 + closes.long()
    grid = sizes.flatten().cumsum(0).view_as(sizes) - sizes
    n_rows = int(sizes.sum())

    is_step = torch.ones_like(closes[:, 0])
    each = [
        Rows(x.view, x.decision, x.outcome.reward, x.outcome.terminated, is_step) for x in steps
    ]
    rows = map_tensors(lambda x: x.new_zeros(n_rows, *x.shape[1:]), each[0])
    _put(rows, grid.T, each)
    # Where envs are out of step, nearly every time has a last view or two.
    times = closes.any(0).nonzero().flatten()
    lasts = [steps[time].outcome.view for time in times.tolist()]
    _put(rows.view, grid.T[times] + 1, lasts, closes.T[times])
    return Experience(rows, grid)


def _put(table: Any, places: Tensor, steps: list[Any], chosen: Tensor | None = None) -> None:
    """`places` and `chosen` are `[steps, envs]`. Small columns go many steps at a time."""
    for column, *parts in zip(leaves(table), *map(leaves, steps), strict=True):
        at_a_time = max(MOST_BYTES_JOINED // max(parts[0].nbytes, 1), 1)
        for start in range(0, len(parts) if column.numel() else 0, at_a_time):
            span = slice(start, start + at_a_time)
            index, values = places[span].flatten(), torch.cat(parts[span])
            if chosen is not None:
                index, values = take((index, values), chosen[span].flatten())
            column.index_copy_(0, index, values)


def rows_at(rows: NestT, places: Tensor) -> NestT:
    """As `take` does, and several times as fast."""
    flat, shape = places.flatten(), places.shape
    return map_tensors(lambda x: x.index_select(0, flat).view(*shape, *x.shape[1:]), rows)


def windows(rows: Rows, starts: Tensor, length: int, n_rows: int | None = None) -> Rows:
    """`[starts, length, ...]`. Past the end of its trajectory, a window holds no steps."""
    places = starts[:, None] + torch.arange(length, device=starts.device)
    window = rows_at(rows, places % (n_rows or len(rows.is_step)))
    return window._replace(is_step=window.is_step.cumprod(1).bool())


def minibatches(
    rows: Rows, size: int, whole_trajectories: bool, with_closing_rows: bool = False
) -> Iterator[tuple[Tensor, Tensor]]:
    """One shuffled pass, about `size` rows at a time.

    Yields `[batch, time]` row numbers, and a mask that is false where they are only padding.
    """
    if whole_trajectories:
        ends = (~rows.is_step).nonzero().flatten()
        starts = torch.cat([ends.new_zeros(1), ends[:-1] + 1])
        lengths = ends - starts + with_closing_rows
    else:
        starts = (rows.is_step | with_closing_rows).nonzero().flatten()
        lengths = torch.ones_like(starts)
    at_a_time = math.ceil(size * len(starts) / int(lengths.sum()))
    order = torch.randperm(len(starts), device=starts.device)
    time, last = torch.arange(int(lengths.max()), device=starts.device), lengths[order, None] - 1
    places, own = starts[order, None] + time.minimum(last), time <= last
    for part, mask in zip(places.split(at_a_time), own.split(at_a_time), strict=True):
        # A GPU does better with one shape, and without being asked for a length.
        longest = int(mask.any(0).sum()) if whole_trajectories and mask.is_cpu else len(time)
        yield part[:, :longest], mask[:, :longest]


def recent_part(experience: Experience, recurrent: bool) -> Rows:
    """Windows from all over a batch, few enough to go into every checkpoint."""
    rows, steps = experience.rows, experience.grid.flatten()
    row_bytes = sum(column[0].nbytes for column in leaves(rows))
    length = RECENT_WINDOW if recurrent else 1
    count = max(min(MOST_RECENT_FRAMES, MOST_RECENT_BYTES // row_bytes) // length, 1)
    return windows(rows, steps[spread_over(len(steps), count)], length)


def empty_rows(spec: GroupSpec) -> Rows:
    """The structure of a group's rows, for putting stored columns back in their places."""
    none = torch.empty(0)
    view = View(dict.fromkeys(spec.observation, none), none, none, dict.fromkeys(spec.state, none))
    return Rows(view, Decision(dict.fromkeys(spec.action, none), none, none), none, none, none)


def spread_over(total: int, count: int) -> Tensor:
    """Up to `count` positions, spread evenly without drawing a random number.

    The golden ratio keeps them from falling in step with the episodes.
    """
    if count >= total:
        return torch.arange(total)
    return (torch.arange(count, dtype=torch.double) * 0.6180339887 % 1 * total).long()
