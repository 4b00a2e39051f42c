"""IDDPG and MADDPG: DDPG (Lillicrap et al., 2016; Lowe et al., 2017)."""

import torch
from torch import Tensor
from torchrl.objectives import distance_loss

from marltui.config.algorithms import DdpgConfig
from marltui.config.sharing import block_of_each
from marltui.learner.algorithms.base import Setup
from marltui.learner.algorithms.off_policy import OffPolicy, Transitions
from marltui.learner.data.collection import Acting
from marltui.learner.envs.grouped import View
from marltui.learner.models.dico import Dico
from marltui.learner.models.network import Network
from marltui.learner.optim.trainable import Trainable
from marltui.learner.tensors import Tensors


class Ddpg(OffPolicy):
    def __init__(self, config: DdpgConfig, setup: Setup) -> None:
        super().__init__(setup)
        self.config = config
        self.add_policy(self.actions.n_continuous, means=list(range(self.actions.n_continuous)))
        self.policy.slow_down(self.experiment.off_policy_actor_lr_scale)
        # DiCo scales the outputs themselves, so they must be the actions.
        self._squashes = config.use_tanh_mapping and not isinstance(self.policy.network, Dico)
        blocks = block_of_each(config.share_param_critic, self.spec.agents)
        critic = self.make_critic(1, blocks, n_actions=self.actions.n_continuous)
        self.add("critic", critic, blocks, delayed=config.delay_value)

    @property
    def critic(self) -> Trainable[Network]:
        return self.modules["critic"]

    def choose(self, outputs: Tensor, view: View, acting: Acting) -> tuple[Tensors, None]:
        action = self.within_bounds(outputs)
        if acting == "explore":
            for name, box in self.actions.boxes.items():
                noise = self.exploration * torch.randn_like(action[name])
                action[name] = (action[name] + noise).clamp(box.low, box.high)
        return action, None

    def within_bounds(self, outputs: Tensor) -> Tensors:
        boxes = self.actions.boxes
        parts = outputs.split([box.low.shape[-1] for box in boxes.values()], -1)
        return {
            name: box.low + (box.high - box.low) * (part.tanh() + 1) / 2
            if self._squashes and box.bounded
            else part.clamp(box.low, box.high)
            for (name, box), part in zip(boxes.items(), parts, strict=True)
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
        return self.actions.vector(self.within_bounds(self.policy.network(view, rnn_state)))

    def losses(self, batch: Transitions) -> tuple[Tensors, Tensor]:
        now, ahead, rnn_state = batch.now, batch.ahead, batch.now.first_rnn_state
        with torch.no_grad():
            next_q = self.critic.target(ahead, action=self.mu(ahead, rnn_state))
            target = self.target(batch, next_q.squeeze(-1))
        q = self.critic_outputs(self.critic.network, now).squeeze(-1)
        with self.critic.without_gradients() as critic:
            policy_q = critic(now.view, action=self.mu(now.view, rnn_state)).squeeze(-1)

        self.gauges.note(now.live, q_value=q, q_target=target)
        losses = {
            "actor": -batch.mean(policy_q),
            "critic": batch.mean(distance_loss(q, target, self.config.loss_function)),
        }
        return losses, q - target
