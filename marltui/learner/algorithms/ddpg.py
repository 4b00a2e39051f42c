"""IDDPG and MADDPG: DDPG (Lillicrap et al., 2016; Lowe et al., 2017).

A critic takes each discrete choice as one-hot, and the policy's gradient passes through a
Gumbel-softmax sample of it.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import gumbel_softmax
from torchrl.objectives import distance_loss

from marltui.config.algorithms import DdpgSettings
from marltui.learner.algorithms.off_policy import OffPolicy, Transitions
from marltui.learner.data.collection import Acting
from marltui.learner.envs.grouped import View
from marltui.learner.models.distributions import Categorical
from marltui.learner.models.network import Ensemble
from marltui.learner.tensors import Tensors


class Iddpg(OffPolicy):
    settings: DdpgSettings
    capturable = True
    n_critics: ClassVar[int] = 1
    """Targets take the lowest, and the policy climbs the first."""

    def build(self) -> None:
        size, settings = self.actions.n_encoded, self.settings
        self.add_policy(size, means=range(self.actions.n_continuous), delayed=settings.delay_actor)
        self.policy.scale_lr(self.experiment.off_policy_actor_lr_scale)
        self._squashes = settings.use_tanh_mapping and not self.policy.gives_actions
        copies = self.n_critics if self.n_critics > 1 else None
        self.critic = self.add_critic(n_actions=size, delayed=settings.delay_value, copies=copies)

    def choose(self, outputs: Tensor, view: View, acting: Acting) -> tuple[Tensors, None]:
        action, choices = self.within_bounds(outputs), self._choices(outputs, view)
        if acting != "explore":
            return action | {name: each.greedy() for name, each in choices.items()}, None
        noise = {name: self.exploration * torch.randn_like(x) for name, x in action.items()}
        sampled = {name: each.sample() for name, each in choices.items()}
        return self.with_noise(action, noise) | sampled, None

    def within_bounds(self, outputs: Tensor) -> Tensors:
        """The continuous heads."""
        action = self.actions.from_vector(outputs[..., : self.actions.n_continuous])
        return {
            name: box.low + (box.high - box.low) * (action[name].tanh() + 1) / 2
            if self._squashes and box.bounded
            else action[name].clamp(box.low, box.high)
            for name, box in self.actions.boxes.items()
        }

    def with_noise(self, action: Tensors, noise: Tensors) -> Tensors:
        """On the continuous heads, which stay within their bounds."""
        noisy = dict(action)
        for name, box in self.actions.boxes.items():
            unit = (box.high - box.low) / 2 if self.settings.relative_noise and box.bounded else 1
            noisy[name] = (action[name] + unit * noise[name]).clamp(box.low, box.high)
        return noisy

    def distance(self, one: Tensor, other: Tensor, view: View) -> Tensor:
        return self.imitation_loss(one, other, view).sqrt()

    def imitation_loss(self, student: Tensor, teacher: Tensor, view: View) -> Tensor:
        def behaviour(outputs: Tensor) -> Tensor:
            continuous = [outputs[..., : self.actions.n_continuous]]
            if self._squashes:
                continuous = [*self.within_bounds(outputs).values()]
            chances = (each.logits.exp() for each in self._choices(outputs, view).values())
            return torch.cat([*continuous, *chances], -1)

        return (behaviour(student) - behaviour(teacher)).square().sum(-1)

    def q(self, critic: Any, batch: Transitions, view: View, action: Tensor) -> Tensor:
        """`[critics, batch, time, agents]`, for an encoded action that replay doesn't hold."""
        if (taken := self.replayed(batch, view)) is None:
            values = critic(view, action=action)
        else:
            values = critic.branching(view, {"action": self.actions.encode(taken)}, action=action)
        return values.reshape(-1, *view.alive.shape)  # type: ignore[no-any-return]

    def action_ahead(self, batch: Transitions) -> Tensors:
        outputs = self.policy.target(batch.ahead, batch.now.first_rnn_state)
        return self.choose(outputs, batch.ahead, "greedy")[0]

    def losses(self, batch: Transitions) -> Tensors:
        critic_losses = self.critic_losses(batch)
        return self.policy_losses(batch) | critic_losses

    def critic_losses(self, batch: Transitions) -> Tensors:
        with torch.no_grad():
            action = self.actions.encode(self.action_ahead(batch))
            target = self.target(
                batch, self.q(self.critic.target, batch, batch.ahead, action).amin(0)
            )
        taken = self.actions.encode(batch.now.decision.action)
        q = self.critic(batch.now.view, action=taken).reshape(-1, *target.shape)
        self.log_q(batch, q, target)
        errors = distance_loss(q, target.expand_as(q), self.settings.loss_function)
        return {"critic": batch.mean(errors.sum(0))}

    def policy_losses(self, batch: Transitions) -> Tensors:
        view, temperature = batch.now.view, self.settings.gumbel_temperature
        outputs = self.policy(view, batch.now.first_rnn_state)
        choices = self._choices(outputs, view).values()
        one_hots = (gumbel_softmax(each.logits, temperature, hard=True) for each in choices)
        action = torch.cat([*self.within_bounds(outputs).values(), *one_hots], -1)
        with self.critic.without_gradients() as critics:
            critic = critics[0] if isinstance(critics, Ensemble) else critics
            if self.centralised and self.settings.own_q:
                q = self._own_q(critic, batch, action)
            else:
                q = self.q(critic, batch, view, action)[0]
        losses = {"actor": -batch.mean(q)}
        if choices:  # or the logits grow until their softmax passes no gradient
            logits = outputs[..., self.actions.n_continuous :]
            losses["logits"] = self.settings.logit_penalty * batch.mean(logits.square().mean(-1))
        return losses

    def _own_q(self, critic: Any, batch: Transitions, action: Tensor) -> Tensor:
        """Each agent's Q, if it alone were to change its action."""
        taken = self.actions.encode(batch.now.decision.action)
        alone = torch.eye(len(self.spec.agents), dtype=torch.bool, device=self.device)[..., None]
        each = (self.q(critic, batch, batch.now.view, action.where(x, taken))[0] for x in alone)
        return torch.stack([q[..., agent] for agent, q in enumerate(each)], -1)

    def _choices(self, outputs: Tensor, view: View) -> dict[str, Categorical]:
        allowed = self.actions.allowed(view.action_mask)
        _, *logits = outputs.split([self.actions.n_continuous, *self.actions.choices.values()], -1)
        return {
            name: Categorical(x, allowed[name]) for name, x in zip(allowed, logits, strict=True)
        }


class Maddpg(Iddpg):
    centralised = capturable = True
