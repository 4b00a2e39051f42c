"""Learning from the batch that was just collected, in several shuffled passes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torchrl.objectives.value.functional import generalized_advantage_estimate

from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.experience import Experience, Rows, minibatches, rows_at
from marltui.learner.optim.phases import Phase
from marltui.learner.tensors import Tensors, masked_mean, move, only_where


class Minibatch(NamedTuple):
    """Tensors are `[batch, time, agents, ...]`."""

    now: Rows
    live: Tensor
    """Where a loss counts."""
    extras: Tensors
    """These steps' part of what `prepare` gave."""

    def mean(self, values: Tensor) -> Tensor:
        return masked_mean(values, self.live)


class OnPolicy(Algorithm):
    on_policy = True

    def prepare(self, experience: Experience) -> Tensors:
        """Once an iteration: what the losses need for each row, such as its advantage."""
        return {}

    def train(self, rows: Rows, extras: Tensors) -> None:
        self.run_epochs(rows, extras, self.phases())

    def run_epochs(self, rows: Rows, extras: Tensors, phases: Sequence[Phase]) -> None:
        size, recurrent = self.experiment.on_policy_minibatch_size, self.recurrent
        for _ in range(self.experiment.on_policy_n_minibatch_iters):
            for places, own in minibatches(rows, size, recurrent):
                self._update(partial(self._minibatch, rows, extras, places, own), phases)

    @torch.no_grad()
    def for_all_rows(self, rows: Rows, function: Callable[[Rows], Tensor]) -> Tensor:
        """Apply a function of `[batch, time, ...]` to `[rows, ...]`, a minibatch at a time."""

        def at(places: Tensor, part: slice) -> Tensor:
            return function(rows_at(rows, places[part]))

        size, results = self.experiment.on_policy_minibatch_size, None
        for places, own in minibatches(rows, size, self.recurrent, with_closing_rows=True):
            self.safe_point()
            found = torch.cat(self.updater.in_pieces(len(places), partial(at, places)))
            if results is None:
                results = found.new_zeros(len(rows.is_step), *found.shape[2:])
            # Padding repeats a trajectory's last row, and adds nothing to it.
            results.index_add_(0, places.flatten(), only_where(own, found).flatten(0, 1))
        assert results is not None, "a batch has rows"
        return results

    def advantages(self, experience: Experience, values: Tensor, lmbda: float) -> Tensor:
        """Each row's generalised advantage estimate. With `values`, it gives their target."""
        rows, now, then = experience.rows, experience.grid, experience.grid + 1
        done = rows.terminated[now] | ~rows.view.alive[then] | ~rows.is_step[then, None]
        advantage = torch.zeros_like(values)
        advantage[now], _ = generalized_advantage_estimate(
            self.experiment.gamma,
            lmbda,
            state_value=values[now],
            next_state_value=values[then],
            reward=rows.reward[now],
            done=done,
            terminated=rows.terminated[now],
        )
        return advantage

    def learn(self, experience: Experience) -> None:
        experience = move(experience, self.device)
        experience = experience._replace(rows=self.rewards(experience.rows))
        with torch.no_grad():
            extras = self.prepare(experience)
        self.train(experience.rows, extras)

    def _minibatch(self, rows: Rows, extras: Tensors, places: Tensor, own: Tensor) -> Minibatch:
        now, extras = rows_at((rows, extras), places)
        now = now._replace(is_step=own)
        return Minibatch(now, now.live, extras)
