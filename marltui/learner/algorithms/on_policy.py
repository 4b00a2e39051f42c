"""Learning from the batch that was just collected, in several shuffled passes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

import torch
from torch import Tensor

from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.experience import (
    Experience,
    Rows,
    discounted_sums,
    minibatches,
    rows_at,
)
from marltui.learner.optim.phases import Phase
from marltui.learner.optim.updates import Gather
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
        table, source = self.updater.in_place((rows, extras))
        minibatch = partial(self._minibatch, *table)
        for _ in range(self.experiment.on_policy_n_minibatch_iters):
            for indices in minibatches(rows, size, recurrent):
                self._update(Gather(minibatch, indices, source), phases)

    @torch.no_grad()
    def for_all_rows(self, rows: Rows, function: Callable[[Rows], Tensor]) -> Tensor:
        """Apply a function of `[batch, time, ...]` to `[rows, ...]`, a minibatch at a time."""

        def at(places: Tensor, part: slice) -> Tensor:
            given = rows_at(rows, places[part])
            # `capturable` speaks for a built-in method, which calls only what the losses call.
            if getattr(function, "__self__", None) is self and _is_built_in(function):
                own = partial(_without_option, function)
                return cast(Tensor, self.run_pass(own, given, function.__name__))
            return function(given)

        size, results = self.experiment.on_policy_minibatch_size, None
        for places, own in minibatches(rows, size, self.recurrent, with_closing_rows=True):
            self.safe_point()
            found = torch.cat(self.updater.in_pieces(len(places), partial(at, places)))
            if results is None:
                results = found.new_zeros(len(rows.is_step), *found.shape[2:])
            # Padding repeats rows, and adds nothing to them.
            results.index_add_(0, places.flatten(), only_where(own, found).flatten(0, 1))
        assert results is not None, "a batch has rows"
        return results

    def advantages(self, experience: Experience, values: Tensor, lmbda: float) -> Tensor:
        """Each row's generalised advantage estimate. With `values`, it gives their target."""
        rows, gamma = experience.rows, self.gamma
        ahead, alive, is_step = (x.roll(-1, 0) for x in (values, rows.view.alive, rows.is_step))
        errors = rows.reward + gamma * ahead.where(~rows.terminated, 0) - values
        goes_on = ~rows.terminated & alive & is_step[:, None]
        sums = discounted_sums(*rows_at((errors, gamma * lmbda * goes_on), experience.grid))
        return torch.zeros_like(errors).index_copy_(
            0, experience.grid.flatten(), sums.flatten(0, 1)
        )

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


def _without_option(function: Callable[[Rows], Tensor], rows: Rows, _option: str) -> Tensor:
    return function(rows)


def _is_built_in(function: Callable[..., object]) -> bool:
    return function.__module__.startswith("marltui.")
