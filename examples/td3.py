"""TD3 (Fujimoto et al., 2018) with centralised critics, written from nothing.

marltui launch algorithm=examples/td3.py:Td3 task=vmas/navigation
"""

import torch
from pydantic import Field

from marltui.algorithms import Live, OffPolicy, Phase, Settings


class Td3Settings(Settings):
    share_param_critic: Live[bool] = True
    policy_delay: Live[int] = Field(2, ge=1)
    target_noise: Live[float] = 0.2


class Td3(OffPolicy):
    settings: Td3Settings
    centralised = True
    takes_discrete = False

    def build(self):
        size = self.actions.n_continuous
        self.add_policy(size, delayed=True)
        self.critic = self.add_critic(n_actions=size, copies=2, delayed=True)

    def action(self, outputs, noise=0.0):
        """Squashed into the bounds. The noise is a share of half their range."""
        unit = (outputs.tanh() + noise).clamp(-1, 1)
        return {
            name: torch.lerp(box.low, box.high, (self.actions.from_vector(unit)[name] + 1) / 2)
            for name, box in self.actions.boxes.items()
        }

    def choose(self, outputs, view, acting):
        noise = self.exploration * torch.randn_like(outputs) if acting == "explore" else 0.0
        return self.action(outputs, noise), None

    def phases(self):
        return [
            Phase(self.critic_losses, modules=["critic"]),
            Phase(self.actor_losses, modules=["policy"], every=self.settings.policy_delay),
        ]

    def q(self, critic, view, action):
        """`[copies, batch, time, agents]`"""
        return critic(view, action=self.actions.encode(action)).squeeze(-1)

    def critic_losses(self, batch):
        with torch.no_grad():
            outputs = self.policy.target(batch.ahead, batch.now.first_rnn_state)
            noise = (self.settings.target_noise * torch.randn_like(outputs)).clamp(-0.5, 0.5)
            ahead = self.q(self.critic.target, batch.ahead, self.action(outputs, noise))
            target = self.target(batch, ahead.amin(0))
        q = self.q(self.critic, batch.now.view, batch.now.decision.action)
        self.log_q(batch, q, target)
        self.log("td3/disagreement", batch.mean((q[0] - q[1]).abs()))
        return {"critic": batch.mean((q - target).square().sum(0))}

    def actor_losses(self, batch):
        action = self.action(self.policy(batch.now.view, batch.now.first_rnn_state))
        return {"actor": -batch.mean(self.q(self.critic, batch.now.view, action)[0])}
