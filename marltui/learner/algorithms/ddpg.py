"""IDDPG and MADDPG: DDPG (Lillicrap et al., 2016; Lowe et al., 2017).

A critic takes each discrete choice as one-hot, and the policy's gradient passes through a
Gumbel-softmax sample of it. With `q_by_choice`, the one-hot picks among the critic's outputs.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import gumbel_softmax
from torchrl.objectives import distance_loss

from marltui.config.algorithms import DdpgSettings
from marltui.learner.algorithms.off_policy import OffPolicy, Transitions
from marltui.learner.data.collection import Acting
from marltui.learner.data.experience import Rows
from marltui.learner.envs.grouped import View
from marltui.learner.models.distributions import Categorical
from marltui.learner.models.network import Ensemble, join_partners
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
        self._by_choice = settings.q_by_choice and bool(self.actions.choices)
        count = self.actions.count_combinations() if self._by_choice else 1
        self.critic = self.add_critic(
            count,
            copies=copies,
            delayed=settings.delay_value,
            n_actions=self.actions.n_continuous if self._by_choice else size,
            n_partners=len(self.spec.agents) * count * (self._by_choice and self.centralised),
        )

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
        inputs = self._critic_inputs(view, action)
        if (taken := self.replayed(batch, view)) is None:
            return self._pick(critic(view, **inputs), action)
        past = self._critic_inputs(view, self.actions.encode(taken))
        return self._pick(critic.branching(view, past, **inputs), action)

    def critic_outputs(self, critic: Any, batch: Rows) -> Tensor:
        inputs = self._critic_inputs(batch.view, self.actions.encode(batch.decision.action))
        values: Tensor = critic(batch.view, **inputs)
        return values.movedim(0, -1).flatten(-2) if isinstance(critic, Ensemble) else values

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
        view = batch.now.view
        q = self._pick(self.critic(view, **self._critic_inputs(view, taken)), taken)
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

    def _critic_inputs(self, view: View, action: Tensor) -> Tensors:
        if not self._by_choice:
            return {"action": action}
        inputs = {"action": action[..., : self.actions.n_continuous]}
        if self.centralised:
            inputs["partners"] = join_partners(self.actions.one_hot_combination(action), view.alive)
        return inputs

    def _pick(self, values: Tensor, action: Tensor) -> Tensor:
        """From the critics' outputs to `[critics, batch, time, agents]`."""
        if self._by_choice:
            values = (values * self.actions.one_hot_combination(action)).sum(-1)
        return values.reshape(-1, *action.shape[:-1])

    def _choices(self, outputs: Tensor, view: View) -> dict[str, Categorical]:
        allowed = self.actions.allowed(view.action_mask)
        _, *logits = outputs.split([self.actions.n_continuous, *self.actions.choices.values()], -1)
        return {
            name: Categorical(x, allowed[name]) for name, x in zip(allowed, logits, strict=True)
        }


class Maddpg(Iddpg):
    centralised = capturable = True
