"""A group's experience, laid out so that every observation is stored once."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from marltui.learner import noise
from marltui.learner.envs.grouped import View
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.tensors import NestT, Tensors, leaves, map_tensors
from marltui.learner.torch_private import count_of_writes

MOST_RECENT_FRAMES, MOST_RECENT_BYTES = 4096, 32 * 2**20
RECENT_WINDOW = 16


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
    info: Tensors = {}
    """The numbers in each step's `info` that were asked for. 0 where an agent was given none."""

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


class Counts(NamedTuple):
    """What the host has to know of some rows."""

    steps: int
    trajectories: int
    longest: int
    """No trajectory has more steps."""

    @classmethod
    def of(cls, rows: Rows) -> "Counts":
        """Counting waits for the device, so a rollout says what its own rows have."""
        if _counted.get(rows.is_step, (None, None))[1] != count_of_writes(rows.is_step):
            starts, ends = (x.nonzero().flatten() for x in _bounds(rows))
            cls(int(rows.is_step.sum()), len(ends), int((ends - starts).max())).hold_for(rows)
        counts: Counts = _counted[rows.is_step][0]
        return counts

    def hold_for(self, rows: Rows) -> Rows:
        # A callback may change them in place.
        _counted[rows.is_step] = self, count_of_writes(rows.is_step)
        return rows


_counted = WeakIdKeyDictionary()


class Experience(NamedTuple):
    rows: Rows
    """Blank rows may follow the last trajectory."""
    grid: Tensor
    """`[envs, time]`: the row of each step."""


def rows_at(rows: NestT, places: Tensor) -> NestT:
    """As `take` does, and several times as fast."""
    flat, shape = places.flatten(), places.shape
    return map_tensors(lambda x: x.index_select(0, flat).view(*shape, *x.shape[1:]), rows)


def windows(rows: Rows, starts: Tensor, length: int, n_rows: Tensor | None = None) -> Rows:
    """`[starts, length, ...]`. Past the end of its trajectory, a window holds no steps."""
    places = starts[:, None] + torch.arange(length, device=starts.device)
    window = rows_at(rows, places % (len(rows.is_step) if n_rows is None else n_rows))
    return window._replace(is_step=window.is_step.cumprod(1).bool())


def minibatches(
    rows: Rows, size: int, whole_trajectories: bool, with_closing_rows: bool = False
) -> Iterator[tuple[Tensor, Tensor]]:
    """One shuffled pass, about `size` rows at a time, in few shapes.

    Yields `[batch, time]` row numbers, and a mask that is false where they are only padding.
    Padding repeats real rows, which a model with batch statistics needs.
    """
    device, counts = rows.is_step.device, Counts.of(rows)
    n_rows = counts.steps + with_closing_rows * counts.trajectories
    if not whole_trajectories:
        wanted = rows.is_step | _bounds(rows)[1] if with_closing_rows else rows.is_step
        places = wanted.nonzero_static(size=n_rows)[noise.permutation(n_rows, device)]
        each = torch.arange(len(wanted) if with_closing_rows else n_rows, device=device)
        places = places[each % n_rows] if with_closing_rows else places
        yield from zip(places.split(size), (each[:, None] < n_rows).split(size), strict=True)
        return
    order = noise.permutation(count := counts.trajectories, device)
    starts, ends = (x.nonzero_static(size=count)[order] for x in _bounds(rows))
    time = torch.arange(counts.longest + with_closing_rows, device=device)
    last = ends - starts - int(not with_closing_rows)
    places, own = starts + time.minimum(last), time <= last
    n_parts = math.ceil(count / math.ceil(size * count / n_rows))
    padded = rounded_up(math.ceil(count / n_parts))
    for part, mask in zip(places.tensor_split(n_parts), own.tensor_split(n_parts), strict=True):
        extra = padded - len(part)
        yield torch.cat([part, part[:extra]]), torch.cat([mask, torch.zeros_like(mask[:extra])])


def rounded_up(size: int) -> int:
    """By less than an eighth, to one of few sizes."""
    unit = 2 ** max(size.bit_length() - 4, 0)
    return int(-(-size // unit) * unit)


def discounted_sums(terms: Tensor, discounts: Tensor) -> Tensor:
    """Along dimension 1, each term plus its discount times the next sum. Each round doubles."""
    reach = 1
    while reach < terms.shape[1]:
        near, far = slice(-reach), slice(reach, None)
        sums = torch.addcmul(terms[:, near], discounts[:, near], terms[:, far])
        terms = torch.cat([sums, terms[:, -reach:]], 1)
        discounts = torch.cat([discounts[:, near] * discounts[:, far], discounts[:, -reach:]], 1)
        reach *= 2
    return terms


def _bounds(rows: Rows) -> tuple[Tensor, Tensor]:
    """Where a trajectory has its first row, and where its closing one."""
    follows_a_step = rows.is_step.roll(1)  # the last row is no step
    return rows.is_step & ~follows_a_step, follows_a_step & ~rows.is_step


def recent_part(experience: Experience, recurrent: bool) -> Rows:
    """Windows from all over a batch, few enough to go into every checkpoint."""
    rows, steps = experience.rows, experience.grid.flatten()
    row_bytes = sum(column[0].nbytes for column in leaves(rows))
    length = RECENT_WINDOW if recurrent else 1
    count = max(min(MOST_RECENT_FRAMES, MOST_RECENT_BYTES // row_bytes) // length, 1)
    return windows(rows, steps[spread_over(len(steps), count, steps.device)], length)


def empty_rows(spec: GroupSpec, info_keys: Sequence[str] = ()) -> Rows:
    """The structure of a group's rows, for putting stored columns back in their places."""
    none = torch.empty(0)
    view = View(dict.fromkeys(spec.observation, none), none, none, dict.fromkeys(spec.state, none))
    decision = Decision(dict.fromkeys(spec.action, none), none, none)
    return Rows(view, decision, none, none, none, dict.fromkeys(info_keys, none))


def spread_over(total: int, count: int, device: torch.device | None = None) -> Tensor:
    """Up to `count` positions, spread evenly without drawing a random number.

    The golden ratio keeps them from falling in step with the episodes.
    """
    if count >= total:
        return torch.arange(total, device=device)
    return (
        torch.arange(count, dtype=torch.double, device=device) * 0.6180339887 % 1 * total
    ).long()
