"""Exploration that falls as a run goes on."""

from collections.abc import Sequence
from typing import Any

import torch

from marltui.learner.algorithms.base import Algorithm, Setup
from marltui.learner.data.experience import Experience


class Exploring(Algorithm):
    def __init__(self, setup: Setup) -> None:
        self.frames = 0
        self.exploration = torch.zeros((), device=setup.device)
        """ε for Q-learning, and the noise's σ for DDPG."""
        self._first_third = setup.total_frames / 3  # as launched: a longer run doesn't explore anew
        super().__init__(setup)

    def prepare_to_act(self) -> None:
        first, last = self.experiment.exploration_eps_init, self._last_exploration
        span = self.experiment.exploration_anneal_frames or self._first_third
        self.exploration.fill_(first + (last - first) * min(self.frames / span, 1))

    @property
    def _last_exploration(self) -> float:
        return self.experiment.exploration_eps_end

    def observe(self, experience: Experience) -> None:
        super().observe(experience)
        self.frames += experience.grid.numel()

    def acting_state(self, modules: Sequence[str] | None = None) -> dict[str, Any]:
        progress = {"frames": self.frames, "first_third": self._first_third}
        return super().acting_state(modules) | progress

    def load_progress(self, state: dict[str, Any]) -> None:
        super().load_progress(state)
        self.frames, self._first_third = state["frames"], state["first_third"]
        self.prepare_to_act()  # an export calls `choose` without `act`
