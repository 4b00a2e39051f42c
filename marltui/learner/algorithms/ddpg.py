"""IDDPG and MADDPG: DDPG (Lillicrap et al., 2016; Lowe et al., 2017)."""

import torch
from torch import Tensor
from torchrl.objectives import distance_loss

from marltui.config.algorithms import DdpgSettings
from marltui.learner.algorithms.off_policy import OffPolicy, Transitions
from marltui.learner.data.collection import Acting
from marltui.learner.envs.grouped import View
from marltui.learner.tensors import Tensors


class Iddpg(OffPolicy):
    settings: DdpgSettings
    takes_discrete, capturable = False, True

    def build(self) -> None:
        size = self.actions.n_continuous
        self.add_policy(size, means=range(size)).scale_lr(self.experiment.off_policy_actor_lr_scale)
        self._squashes = self.settings.use_tanh_mapping and not self.policy.gives_actions
        self.critic = self.add_critic(n_actions=size, delayed=self.settings.delay_value)

    def choose(self, outputs: Tensor, view: View, acting: Acting) -> tuple[Tensors, None]:
        action = self.within_bounds(outputs)
        if acting == "explore":
            for name, box in self.actions.boxes.items():
                noise = self.exploration * torch.randn_like(action[name])
                action[name] = (action[name] + noise).clamp(box.low, box.high)
        return action, None

    def within_bounds(self, outputs: Tensor) -> Tensors:
        action = self.actions.from_vector(outputs)
        return {
            name: box.low + (box.high - box.low) * (action[name].tanh() + 1) / 2
            if self._squashes and box.bounded
            else action[name].clamp(box.low, box.high)
            for name, box in self.actions.boxes.items()
        }

    def distance(self, one: Tensor, other: Tensor, view: View) -> Tensor:
        return self.imitation_loss(one, other, view).sqrt()

    def imitation_loss(self, student: Tensor, teacher: Tensor, view: View) -> Tensor:
        if self._squashes:
            student, teacher = (
                self.actions.vector(self.within_bounds(x)) for x in (student, teacher)
            )
        return (student - teacher).square().sum(-1)

    def mu(self, view: View, rnn_state: Tensor) -> Tensor:
        return self.actions.vector(self.within_bounds(self.policy(view, rnn_state)))

    def losses(self, batch: Transitions) -> Tensors:
        now, ahead, rnn_state = batch.now, batch.ahead, batch.now.first_rnn_state
        with torch.no_grad():
            next_q = self.critic.target(ahead, action=self.mu(ahead, rnn_state))
            target = self.target(batch, next_q.squeeze(-1))
        q = self.critic(now.view, action=self.actions.vector(now.decision.action)).squeeze(-1)
        with self.critic.without_gradients() as critic:
            policy_q = critic(now.view, action=self.mu(now.view, rnn_state)).squeeze(-1)

        self.log_q(batch, q, target)
        return {
            "actor": -batch.mean(policy_q),
            "critic": batch.mean(distance_loss(q, target, self.settings.loss_function)),
        }


class Maddpg(Iddpg):
    centralised = capturable = True
