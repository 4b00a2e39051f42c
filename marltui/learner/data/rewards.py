"""From the rewards that the env gave to those that a group trains on."""

import torch
from torch import Tensor

from marltui.config.sections.experiment import ExperimentConfig
from marltui.learner.data.experience import Rows
from marltui.learner.models.moments import Moments


class Rewards:
    """Rewards are scaled and never shifted, which would make longer episodes better or worse."""

    def __init__(
        self, experiment: ExperimentConfig, device: torch.device, shaping: str | None = None
    ) -> None:
        self._shaping, self.shaping_weight = shaping, torch.zeros((), device=device)
        """Replay keeps the shaping apart, so that old steps get the present weight too."""
        self._summed, self._scaled = experiment.team_reward, experiment.normalize_rewards
        self.moments = Moments(1).to(device)

    def __call__(self, rows: Rows) -> Rows:
        reward = self._unscaled(rows)
        return rows._replace(reward=reward / self.unit if self._scaled else reward)

    @property
    def unit(self) -> Tensor:
        """The root mean square so far, or 1 while all have been 0, or if nothing is scaled."""
        size = (self.moments.variance + self.moments.mean.square()).sqrt()
        return size.where(size > 0, 1)

    def follow(self, rows: Rows) -> None:
        if self._scaled:
            self.moments.add(self._unscaled(rows)[..., None], rows.live)

    def _unscaled(self, rows: Rows) -> Tensor:
        reward = rows.reward
        if self._shaping:
            reward = reward + self.shaping_weight.to(reward.device) * rows.info[self._shaping]
        if not self._summed:
            return reward
        return reward.where(rows.live, 0).sum(-1, keepdim=True).where(rows.live, 0)
