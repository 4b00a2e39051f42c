"""A policy that gives a distribution over actions, for an on-policy or an off-policy algorithm."""

import torch
from torch import Tensor

from marltui.config.sections.algorithms import PpoSettings, SacSettings
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.algorithms.policy import Policy
from marltui.learner.data.collection import Acting
from marltui.learner.data.experience import Rows
from marltui.learner.envs.grouped import View
from marltui.learner.models.heads import ActionDistribution, StochasticHeads
from marltui.learner.optim.gauges import Measured
from marltui.learner.tensors import Tensors


class Stochastic(Algorithm):
    output_name = "logits"
    heads: StochasticHeads

    def add_heads(self) -> None:
        own = (
            self.settings if isinstance(self.settings, PpoSettings | SacSettings) else PpoSettings()
        )
        self.heads = StochasticHeads(self.actions, own.scale_mapping, own.use_tanh_normal)

    def add_stochastic_policy(self) -> Policy:
        self.add_heads()
        return self.add_policy(
            self.heads.n_outputs, means=self.heads.means if self.on_policy else ()
        )

    def distribution(self, rows: Rows) -> ActionDistribution:
        return self.distribution_of(self.policy(rows.view, rows.first_rnn_state), rows.view)

    def distribution_of(self, outputs: Tensor, view: View) -> ActionDistribution:
        return self.heads.distribution(outputs, view.action_mask)

    def choose(self, outputs: Tensor, view: View, acting: Acting) -> tuple[Tensors, Tensor | None]:
        distribution = self.distribution_of(outputs, view)
        action = distribution.greedy() if acting == "greedy" else distribution.sample()
        return action, distribution.log_prob(action) if self.on_policy else None

    def distance(self, one: Tensor, other: Tensor, view: View) -> Tensor:
        first, second = (self.distribution_of(x, view) for x in (one, other))
        return first.distance(second)

    def imitation_loss(self, student: Tensor, teacher: Tensor, view: View) -> Tensor:
        first, second = (self.distribution_of(x, view) for x in (student, teacher))
        return first.imitation_loss(second)

    def randomness(self, outputs: Tensor, rows: Rows) -> Measured:
        heads = self.distribution_of(outputs, rows.view).heads.values()
        totals = [x.where(rows.live, 0).sum().float() for head in heads for x in head.spread()]
        spread, most = torch.stack(totals).view(-1, 2).unbind(1)
        return Measured((spread / most).where(most > 0, 0).amax(), (most > 0).any())
