"""MAPPO-Lagrangian (Gu et al., 2023): agents take turns, on the reward's advantage less the cost's.

A multiplier weighs the cost. It rises while an episode's cost is over the limit, and falls while it
is under. This file uses only what `marltui.algorithms` offers.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from marltui.config.sections.algorithms import LagrangianSettings
from marltui.learner.algorithms.happo import Happo
from marltui.learner.algorithms.on_policy import Minibatch
from marltui.learner.data.experience import Experience, Rows
from marltui.learner.optim.phases import Phase


class MappoLagrangian(Happo):
    settings: LagrangianSettings
    capturable = True

    def build(self) -> None:
        super().build()
        self.info_keys = [self.settings.cost_key]
        self.cost_critic = self.add_critic(name="cost_critic")
        self.integral = self.multiplier = 0.0
        self.mean_square = torch.zeros((), device=self.device)

    def cost_value(self, rows: Rows) -> Tensor:
        values: Tensor = self.cost_critic(rows.view)
        return values.squeeze(-1)

    def prepare(self, experience: Experience) -> dict[str, Tensor]:
        self.move_multiplier()
        extras, rows = super().prepare(experience), experience.rows
        costs = rows._replace(reward=rows.info[self.settings.cost_key]).mean_reward
        # The critic learns costs on a scale that only grows, so its values stay below about 1.
        self.mean_square.clamp_(min=_mean(costs.square(), rows.live))
        costs = costs * (1 - min(self.gamma, 0.999)) / (self.mean_square.sqrt() + 1e-8)
        values = self.for_all_rows(rows, self.cost_value)
        of_costs = experience._replace(rows=rows._replace(reward=costs))
        advantage = self.advantages(of_costs, values, self.settings.lmbda)
        gain, loss = (_standardised(x, rows.live) for x in (extras["advantage"], advantage))
        both = (gain - self.multiplier * loss) / (1 + self.multiplier)
        return extras | {"advantage": both, "cost_target": advantage + values}

    def move_multiplier(self) -> None:
        """By the excess as a share, so that one rate suits costs of any size."""
        settings = self.settings
        cost = self.episode_metrics.get(f"sum_info/{self.spec.name}/{settings.cost_key}")
        if cost is not None:
            limit = settings.cost_limit
            excess = (cost - limit) / max(abs(cost), abs(limit), 1e-8)
            self.integral = max(self.integral + settings.multiplier_lr * excess, 0.0)
            self.multiplier = max(self.integral + settings.multiplier_gain * excess, 0.0)

    def train(self, rows: Rows, extras: dict[str, Tensor]) -> None:
        super().train(rows, extras)
        self.run_epochs(rows, extras, [Phase(self.cost_losses, modules=["cost_critic"])])

    def cost_losses(self, batch: Minibatch) -> dict[str, Tensor]:
        error = self.cost_value(batch.now) - batch.extras["cost_target"]
        return {"cost_critic": batch.mean(error.square())}

    def metrics(self) -> Mapping[str, Any]:
        limit = {f"cost_limit/{self.settings.cost_key}": self.settings.cost_limit}
        return {**super().metrics(), **limit, "multiplier": self.multiplier}


def _mean(values: Tensor, live: Tensor) -> Tensor:
    return values.where(live, 0).sum() / live.sum().clamp_min(1)


def _standardised(values: Tensor, live: Tensor) -> Tensor:
    centred = values - _mean(values, live)
    return centred / (_mean(centred.square(), live).sqrt() + 1e-8)
