"""A policy that gives a Q-value for each combination of an agent's discrete actions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchrl.objectives import distance_loss

from marltui.config.sections.algorithms import ActingOnQ
from marltui.learner import noise
from marltui.learner.algorithms.base import Setup
from marltui.learner.algorithms.exploring import Exploring
from marltui.learner.data.collection import Acting
from marltui.learner.data.experience import Experience
from marltui.learner.envs.grouped import View
from marltui.learner.models.distributions import Categorical
from marltui.learner.tensors import Tensors, masked_mean

LEAST_TEMPERATURE = 1e-8
# Rewards are sparse if fewer of the first batch's steps have any. Greedy agents then repeat what
# earns nothing for whole episodes, so `boltzmann=auto` keeps the temperature up.
SPARSE_SHARE, SPARSE_TEMPERATURE = 0.1, 0.5


class QPolicy(Exploring):
    settings: ActingOnQ
    output_name = "Q-values"

    def __init__(self, setup: Setup) -> None:
        self._are_rewards_sparse = False
        super().__init__(setup)

    def add_q_network(self, delayed: bool = False) -> None:
        policy = self.add_policy(self.actions.count_combinations(), delayed=delayed)
        for network in (policy.network, policy.target):
            network.advantage_scale = self.settings.advantage_scale

    def error(self, q: Tensor, target: Tensor) -> Tensor:
        """Huber's loss steadies the values, but would take sparse rewards for outliers."""
        if (kind := self.settings.loss_function) == "auto":
            kind = "l2" if self._are_rewards_sparse else "smooth_l1"
        errors: Tensor = distance_loss(q, target, kind)
        return errors

    def choose(self, outputs: Tensor, view: View, acting: Acting) -> tuple[Tensors, None]:
        if acting != "greedy" and self._takes_softmax(acting):
            return self.actions.from_combination(self._boltzmann(outputs, view).sample()), None
        action = self.actions.from_combination(self.among_allowed(outputs, view).argmax(-1))
        if acting == "explore":
            explores = noise.uniform(outputs[..., 0]) < self.exploration
            random = self.actions.random(view.action_mask)
            action = {name: random[name].where(explores, best) for name, best in action.items()}
        return action, None

    def _takes_softmax(self, acting: Acting) -> bool:
        given = self.settings.boltzmann
        # Without replay, the return swings under ε-greedy where an agent's values are close.
        is_needed = self._are_rewards_sparse or (self.on_policy and acting == "explore")
        return is_needed if given == "auto" else given

    def _boltzmann(self, values: Tensor, view: View) -> Categorical:
        """The temperature is relative to the values' spread, so it suits any scale of rewards."""
        allowed = self.actions.allowed_combinations(view.action_mask).expand_as(values)
        centred = values - masked_mean(values, allowed, (-1,))[..., None]
        spread = masked_mean(centred.square(), allowed, (-1,))[..., None].sqrt()
        temperature = (self.exploration * spread).clamp_min(LEAST_TEMPERATURE)
        return Categorical(centred / temperature, allowed)

    def among_allowed(self, values: Tensor, view: View) -> Tensor:
        return values.where(self.actions.allowed_combinations(view.action_mask), -torch.inf)

    def observe(self, experience: Experience) -> None:
        if not self.frames:
            rewarded = (experience.rows.live & (experience.rows.reward != 0)).any(-1).sum()
            self._are_rewards_sparse = int(rewarded) < SPARSE_SHARE * experience.grid.numel()
        super().observe(experience)

    def acting_state(self, modules: Sequence[str] | None = None) -> dict[str, Any]:
        return super().acting_state(modules) | {"are_rewards_sparse": self._are_rewards_sparse}

    def load_progress(self, state: dict[str, Any]) -> None:
        self._are_rewards_sparse = state["are_rewards_sparse"]
        super().load_progress(state)

    @property
    def captured_settings(self) -> object:
        return super().captured_settings, self._are_rewards_sparse

    @property
    def _last_exploration(self) -> float:
        stays_warm = self.settings.boltzmann == "auto" and self._are_rewards_sparse
        least = min(SPARSE_TEMPERATURE, self.experiment.exploration_eps_init) * stays_warm
        return max(super()._last_exploration, least)
