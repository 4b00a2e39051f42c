"""PQN (Gallici et al., 2024): Q-learning on the batch just collected, with VDN's sum for a team.

It has no replay and no target network. LayerNorm in the model is what keeps it stable.
"""

from torch import Tensor

from marltui.config.sections.algorithms import PqnSettings
from marltui.learner.algorithms.on_policy import Minibatch, OnPolicy
from marltui.learner.algorithms.q_policy import QPolicy
from marltui.learner.data.experience import Experience, Rows
from marltui.learner.tensors import Tensors, masked_mean


class Pqn(QPolicy, OnPolicy):
    settings: PqnSettings
    capturable = True

    def build(self) -> None:
        self.add_q_network()
        self.policy.network.scale_outputs(self.experiment.on_policy_output_init_scale)

    def best_value(self, rows: Rows) -> Tensor:
        return self.among_allowed(self.policy(rows.view, rows.first_rnn_state), rows.view).amax(-1)

    def prepare(self, experience: Experience) -> Tensors:
        """Q(λ)'s targets: G = r + γ ((1 - λ) Σ max Q(s') + λ G')."""
        rows = experience.rows
        stepped, ended = rows.live.roll(1, 0), (rows.live & rows.terminated).roll(1, 0)
        present = (rows.view.alive | stepped) & ~ended
        best = self.for_all_rows(rows, self.best_value).where(present, 0).sum(-1, keepdim=True)
        team = rows._replace(
            view=rows.view._replace(alive=self._counted(rows.view.alive)),
            reward=rows.reward.where(rows.live, 0).mean(-1, keepdim=True),
            terminated=~self._counted(present).roll(-1, 0),
        )
        gain = self.advantages(experience._replace(rows=team), best, self.settings.lmbda)
        return {"target": best + gain}

    def losses(self, batch: Minibatch) -> Tensors:
        now, target, counted = batch.now, batch.extras["target"], self._counted(batch.live)
        taken = self.actions.combination(now.decision.action)
        own = self.policy(now.view, now.first_rnn_state).gather(-1, taken[..., None]).squeeze(-1)
        q = own.where(batch.live, 0).sum(-1, keepdim=True)
        self.gauges.note(batch.live, q_value=own)
        self.gauges.note(counted, q_target=target)
        return {"td": masked_mean(self.error(q, target), counted)}

    def _counted(self, live: Tensor) -> Tensor:
        return live.any(-1, keepdim=True)
