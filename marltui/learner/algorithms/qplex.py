"""QPLEX (Wang et al., 2021): Q = Σ wᵢ(s) (Vᵢ + λᵢ(s, a) Aᵢ) + bᵢ(s), with w and λ positive.

Vᵢ is an agent's highest value, and Aᵢ ≤ 0 is how far its action falls short of that. So the agents'
best actions are the team's, as in QMIX. But λ sees the joint action, and so can represent any loss
that comes of leaving them.
"""

import torch
from torch import Tensor, nn

from marltui.config.sections.algorithms import QplexSettings
from marltui.learner.algorithms.off_policy import Transitions
from marltui.learner.algorithms.vdn import Vdn
from marltui.learner.envs.grouped import View

LEAST_SHARE = 0.5


class Duplex(nn.Module):
    def __init__(
        self, state_size: int, n_agents: int, n_actions: int, settings: QplexSettings
    ) -> None:
        super().__init__()
        width, n_heads = settings.hypernet_embed_dim, settings.n_heads

        def mlp(n_inputs: int, n_outputs: int) -> nn.Module:
            return nn.Sequential(nn.Linear(n_inputs, width), nn.ReLU(), nn.Linear(width, n_outputs))

        self.weights, self.bias = mlp(state_size, n_agents), mlp(state_size, 1)
        self.keys, self.by_agent = mlp(state_size, n_heads), mlp(state_size, n_agents * n_heads)
        self.by_action = mlp(state_size + n_agents * n_actions, n_agents * n_heads)

    def forward(self, values: Tensor, state: Tensor) -> Tensor:
        bias: Tensor = self.bias(state)
        return (self.shares(state) * values).sum(-1, keepdim=True) + bias

    def shares(self, state: Tensor) -> Tensor:
        """w, with a mean of 1. Left free, it shrinks to 0 for some agent, which stops learning."""
        logits: Tensor = self.weights(state)
        return LEAST_SHARE + (1 - LEAST_SHARE) * logits.softmax(-1) * logits.shape[-1]

    def importance(self, state: Tensor, joint_action: Tensor) -> Tensor:
        """λ for each agent, as a sum over the heads."""
        keys = self.keys(state).abs()[..., None, :]
        by_action = self.by_action(torch.cat([state, joint_action], -1))
        gates = self.by_agent(state).sigmoid() * by_action.sigmoid()
        heads: Tensor = keys * gates.unflatten(-1, (-1, keys.shape[-1]))
        return heads.sum(-1)


class Qplex(Vdn):
    settings: QplexSettings
    capturable = True

    def build(self) -> None:
        super().build()
        sizes = self.state_size, len(self.spec.agents), self.actions.n_encoded
        duplex = Duplex(*sizes, self.settings)
        self.mixer = self.add_module("mixer", duplex, delayed=self.settings.delay_value)
        self.mixer.scale_lr(self.settings.mixer_lr_scale)

    def team_q(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        """Σ (w Q + b) + Σ (λ - 1) w A. As in the paper, the second sum trains only λ."""
        view, taken = batch.now.view, self.actions.combination(batch.now.decision.action)
        values = self.policy(view, batch.now.first_rnn_state)
        own = super().q_of(values, taken, view, False)
        weights = self.mixer.network.shares(self.state(view)).detach()
        extra = (weights * self._duelling(values, taken, view, False)).where(batch.live, 0)
        return own, self.mix(own.where(batch.live, 0), view, False) + extra.sum(-1, keepdim=True)

    def q_of(self, values: Tensor, chosen: Tensor, view: View, delayed: bool) -> Tensor:
        """V + λA."""
        q = super().q_of(values, chosen, view, delayed)
        return q + self._duelling(values, chosen, view, delayed)

    def _duelling(self, values: Tensor, chosen: Tensor, view: View, delayed: bool) -> Tensor:
        """(λ - 1) A, with no gradient through A."""
        q = super().q_of(values, chosen, view, delayed)
        advantage = (q - self.among_allowed(values, view).amax(-1)).detach()
        action = self.actions.encode(self.actions.from_combination(chosen)) * view.alive[..., None]
        mixer = self.mixer.target if delayed else self.mixer.network
        return (mixer.importance(self.state(view), action.flatten(-2)) - 1) * advantage

    def mix(self, values: Tensor, view: View, delayed: bool) -> Tensor:
        mixer = self.mixer.target if delayed else self.mixer.network
        return mixer.forward(values, self.state(view)[:, -values.shape[1] :])
