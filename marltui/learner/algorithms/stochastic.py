"""What PPO and SAC have in common: a policy that gives a distribution."""

from torch import Tensor

from marltui.learner.algorithms.base import Algorithm
from marltui.learner.envs.grouped import View
from marltui.learner.models.heads import StochasticHeads


class Stochastic(Algorithm):
    output_name = "logits"
    heads: StochasticHeads

    def distance(self, one: Tensor, other: Tensor, view: View) -> Tensor:
        first, second = (self.heads.distribution(x, view.action_mask) for x in (one, other))
        return first.distance(second)

    def imitation_loss(self, student: Tensor, teacher: Tensor, view: View) -> Tensor:
        first, second = (self.heads.distribution(x, view.action_mask) for x in (student, teacher))
        return first.imitation_loss(second)
