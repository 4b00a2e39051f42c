"""Whether the agents of a shared policy want the same update, from the batch that they played.

An agent's policy gradient is taken as its reward to come, times how its action departed from the
usual one, times what it saw. That needs no loss and no backward pass, so it suits any algorithm.
Gradients are multiplied only across different parts of the data, so noise averages to nothing.

Agents that see the same and are better off apart all have the same gradient, by symmetry. So
there is a second measure, of whether two agents earn more or less when they depart alike.
"""

from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from marltui.config.sections.sharing import MOST_PAIRED
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.experience import Experience, Rows, discounted_sums, rows_at, spread_over
from marltui.learner.data.inputs import AGENT_ID
from marltui.learner.noise import drawing_from
from marltui.learner.observers.agreement_verdicts import verdicts
from marltui.learner.observers.base import Iteration, Observer, Training
from marltui.learner.randomness import derive_seed
from marltui.learner.tensors import Tensors, leaves, map_tensors, move, only_where

MOST_FEATURES, MOST_FRAMES, MOST_BYTES = 64, 1024, 8 * 2**20
# The evidence is that of so many iterations, each cut into so many parts.
WINDOW, PARTS = 10, 2
# The reward to come looks about five steps ahead. Further ones add more noise than signal.
DISCOUNT = 0.8

Window = list[dict[str, Tensor]]


class AgreementObserver(Observer):
    def __init__(self, training: Training) -> None:
        super().__init__(training)
        self._windows: dict[str, Window] = {name: [] for name in training.algorithms}

    @torch.no_grad()
    def before_learning(
        self, iteration: Iteration, algorithm: Algorithm, experience: Experience
    ) -> None:
        training, window = self.training, self._windows[algorithm.spec.name]
        blocks = torch.tensor(algorithm.policy.blocks[:MOST_PAIRED])
        together = (blocks[:, None] == blocks).fill_diagonal_(False)
        seed = derive_seed(training.config.seed, "agreement", training.iteration)
        with iteration.timing("agreement"), training.randomness.set_aside(seed):
            if not (together.any() and _can_be_measured(algorithm)):
                window.clear()
                return
            sample = {}
            # Advice isn't worth the run.
            with suppress(torch.OutOfMemoryError), drawing_from(training.randomness.stream(seed)):
                sample = _sample(algorithm, experience)

        def add(sample: Tensors) -> dict[str, float]:
            if sample and all(x.isfinite().all() for x in sample.values()):
                window[:] = [*window[1 - WINDOW :], sample]
            return verdicts(algorithm.spec, window, together.numpy()) if window else {}

        iteration.later("agreement", sample, add)

    def after_regrouping(self, group: str) -> None:
        self._windows[group] = []

    def state_dict(self) -> dict[str, Window]:
        return {name: list(window) for name, window in self._windows.items()}

    def load_state_dict(self, state: dict[str, Window]) -> None:
        self._windows = map_tensors(torch.clone, state)


def _can_be_measured(algorithm: Algorithm) -> bool:
    """A user's own `choose` may count its calls."""
    repeatable = algorithm.capturable or type(algorithm).choose.__module__.startswith("marltui.")
    return repeatable and not (algorithm.acts_together or algorithm.warming_up or algorithm.frozen)


def _sample(algorithm: Algorithm, experience: Experience) -> Tensors:
    rows, grid = experience
    row_bytes = sum(column[0].nbytes for column in leaves(rows.view))
    count = min(MOST_FRAMES, grid.numel() // 2, MOST_BYTES // row_bytes) // PARTS * PARTS
    if not count:
        return {}
    grid = grid[: -(-count // grid.shape[1])]
    rewards, goes_on = rows_at(rows.reward, grid), rows_at(rows.is_step, grid + 1)
    given = move((rows_at(rows, grid.flatten()[:count]), rewards, goes_on), algorithm.device)
    kind = "agreement", algorithm.experiment.team_reward
    return algorithm.run_pass(partial(_evidence, algorithm), given, kind)


def _evidence(algorithm: Algorithm, given: tuple[Rows, Tensor, Tensor], _kind: object) -> Tensors:
    """`rewards` and `goes_on` are `[envs, time, ...]`, and begin with the steps."""
    (steps, rewards, goes_on), few = given, slice(MOST_PAIRED)
    if algorithm.experiment.team_reward:
        rewards = rewards.sum(-1, keepdim=True).expand_as(rewards)
    to_come = discounted_sums(rewards, DISCOUNT * goes_on[..., None]).flatten(0, 1)
    usual, _, _, outputs = algorithm.decide((steps.view, steps.decision.rnn_state), "explore")
    another, encode = algorithm.choose(outputs, steps.view, "explore")[0], algorithm.actions.encode
    departure = encode(steps.decision.action) - (encode(usual) + encode(another)) / 2
    entries = steps.view.observation.items()
    seen = [x.flatten(2) for key, x in entries if key != AGENT_ID]
    seen = [_some_features(x[:, few]).float() for x in seen]

    live = steps.live[:, few]
    departure = only_where(live, departure[:, few])
    advantage = _standardised(to_come[: len(live), few, None], live)
    features = _standardised(torch.cat(seen, -1), live)
    with_bias = torch.cat([features / features.shape[-1] ** 0.25, live[..., None]], -1)
    pulls, inputs = (x.unflatten(0, (PARTS, -1)) for x in (advantage * departure, with_bias))
    products = features @ features.mT
    squares = products.diagonal(dim1=1, dim2=2)
    likeness = (2 * products - squares[:, None] - squares[..., None]).clamp_max(0).exp()
    likeness *= live[:, None] & live[..., None]
    terms = -likeness * (departure @ departure.mT) * (advantage + advantage.mT)
    return {
        "wishes": torch.einsum("psao,psaf->paof", pulls, inputs).flatten(2),
        "crowding": terms.sum(0),
        "noise": terms.square().sum(0),
    }


def _some_features(seen: Tensor) -> Tensor:
    width = seen.shape[-1]
    return (
        seen
        if width <= MOST_FEATURES
        else seen[..., spread_over(width, MOST_FEATURES, seen.device)]
    )


def _standardised(values: Tensor, live: Tensor) -> Tensor:
    """Over all steps and agents together. What never varies becomes 0."""
    count = live.sum().clamp_min(1)
    centred = only_where(live, values - only_where(live, values).sum((0, 1)) / count)
    spread = (centred.square().sum((0, 1)) / count).sqrt()
    return centred / spread.where(spread > 1e-5 * values.abs().amax((0, 1)), torch.inf)
