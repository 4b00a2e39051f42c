"""IQL (Tan, 1993): each agent runs deep Q-learning on its own reward."""

import torch
from torch import Tensor

from marltui.config.sections.algorithms import QSettings
from marltui.learner.algorithms.off_policy import OffPolicy, Transitions
from marltui.learner.algorithms.q_policy import QPolicy
from marltui.learner.envs.grouped import View
from marltui.learner.tensors import Tensors


class Iql(QPolicy, OffPolicy):
    settings: QSettings
    capturable = True

    def build(self) -> None:
        self.add_q_network(delayed=self.settings.delay_value)

    def q_of(self, values: Tensor, chosen: Tensor, view: View, delayed: bool) -> Tensor:
        """Each agent's value for the combination that it has chosen: `[batch, time, agents]`."""
        return values.gather(-1, chosen[..., None]).squeeze(-1)

    def q_taken(self, batch: Transitions) -> Tensor:
        now = batch.now
        values = self.policy(now.view, now.first_rnn_state)
        return self.q_of(values, self.actions.combination(now.decision.action), now.view, False)

    @torch.no_grad()
    def best_ahead(self, batch: Transitions) -> Tensor:
        ahead, rnn_state = batch.ahead, batch.now.first_rnn_state
        values = self.policy.target(ahead, rnn_state)
        ranking = self.policy(ahead, rnn_state) if self.settings.double_q else values
        return self.q_of(values, self.among_allowed(ranking, ahead).argmax(-1), ahead, True)

    def losses(self, batch: Transitions) -> Tensors:
        q, target = self.q_taken(batch), self.target(batch, self.best_ahead(batch))
        self.log_q(batch, q, target)
        return {"td": batch.mean(self.error(q, target))}
