"""A group's experience, laid out so that every observation is stored once."""

from typing import NamedTuple

import torch
from torch import Tensor

from marltui.learner.envs.grouped import Outcome, View
from marltui.learner.tensors import Tensors, map_tensors, take


class Decision(NamedTuple):
    action: Tensors
    log_prob: Tensor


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

    def row_of(step: StepRecord) -> Rows:
        is_step = torch.ones_like(closes[:, 0])
        return Rows(step.view, step.decision, step.outcome.reward, step.outcome.terminated, is_step)

    rows = map_tensors(lambda x: x.new_zeros(n_rows, *x.shape[1:]), row_of(steps[0]))
    for time, step in enumerate(steps):
        _put(rows, grid[:, time], row_of(step))
    for time in closes.any(0).nonzero().flatten().tolist():
        closing = closes[:, time]
        _put(rows.view, grid[closing, time] + 1, take(steps[time].outcome.view, closing))
    return Experience(rows, grid)


def _put(table: Rows | View, index: Tensor, values: Rows | View) -> None:
    map_tensors(lambda column, value: column.index_copy_(0, index, value), table, values)
