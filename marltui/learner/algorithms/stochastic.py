"""A policy that gives a distribution over actions, for an on-policy or an off-policy algorithm."""

from torch import Tensor

from marltui.learner.algorithms.base import Algorithm
from marltui.learner.algorithms.policy import Policy
from marltui.learner.data.collection import Acting
from marltui.learner.data.experience import Rows
from marltui.learner.envs.grouped import View
from marltui.learner.models.heads import ActionDistribution, StochasticHeads
from marltui.learner.tensors import Tensors


class Stochastic(Algorithm):
    output_name = "logits"
    heads: StochasticHeads

    def add_stochastic_policy(
        self, scale_mapping: str = "biased_softplus_1.0", squash: bool = True
    ) -> Policy:
        self.heads = StochasticHeads(self.actions, scale_mapping, squash)
        return self.add_policy(
            self.heads.n_outputs, means=self.heads.means if self.on_policy else ()
        )

    def distribution(self, rows: Rows) -> ActionDistribution:
        outputs = self.policy(rows.view, rows.first_rnn_state)
        return self.heads.distribution(outputs, rows.view.action_mask)

    def choose(self, outputs: Tensor, view: View, acting: Acting) -> tuple[Tensors, Tensor | None]:
        distribution = self.heads.distribution(outputs, view.action_mask)
        action = distribution.greedy() if acting == "greedy" else distribution.sample()
        return action, distribution.log_prob(action) if self.on_policy else None

    def distance(self, one: Tensor, other: Tensor, view: View) -> Tensor:
        first, second = (self.heads.distribution(x, view.action_mask) for x in (one, other))
        return first.distance(second)

    def imitation_loss(self, student: Tensor, teacher: Tensor, view: View) -> Tensor:
        first, second = (self.heads.distribution(x, view.action_mask) for x in (student, teacher))
        return first.imitation_loss(second)

    def randomness(self, outputs: Tensor, rows: Rows) -> float | None:
        heads = self.heads.distribution(outputs, rows.view.action_mask).heads.values()
        totals = [[x[rows.live].sum().item() for x in head.spread()] for head in heads]
        return max((spread / most for spread, most in totals if most > 0), default=None)
