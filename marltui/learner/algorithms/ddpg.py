"""IDDPG and MADDPG: DDPG (Lillicrap et al., 2016; Lowe et al., 2017)."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor
from torchrl.objectives import distance_loss

from marltui.config.sections.algorithms import DdpgSettings
from marltui.config.sections.models import CnnConfig, MlpConfig, RecurrentConfig
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.algorithms.off_policy import OffPolicy, Transitions
from marltui.learner.data.collection import Acting
from marltui.learner.data.experience import Rows
from marltui.learner.envs.grouped import View
from marltui.learner.envs.spec import Box, GroupSpec
from marltui.learner.models.distributions import Categorical
from marltui.learner.models.joining import join_partners
from marltui.learner.models.network import Ensemble
from marltui.learner.noise import normal
from marltui.learner.tensors import Tensors

# For `q_by_choice=auto`. With more, each output would seldom be trained.
MOST_OUTPUTS = 64


class Ddpg(OffPolicy):
    """DDPG for continuous actions."""

    settings: DdpgSettings
    n_critics: ClassVar[int] = 1
    """Targets take the lowest, and the policy climbs the first."""

    @classmethod
    def for_actions(cls, spec: GroupSpec) -> type[Algorithm]:
        """`DiscreteDdpg` goes under a subclass, so that the subclass's methods still come first."""
        if all(isinstance(head, Box) for head in spec.action.values()):
            return cls
        own = {"__module__": cls.__module__, "capturable": cls.capturable}
        return type(cls.__name__, (cls, DiscreteDdpg), own)

    def build(self) -> None:
        settings, actions = self.settings, self.actions
        self.add_policy(
            actions.n_encoded, means=range(actions.n_continuous), delayed=settings.delay_actor
        )
        self.policy.scale_lr(self.experiment.off_policy_actor_lr_scale)
        self._squashes = settings.use_tanh_mapping and not self.policy.gives_actions
        copies = self.n_critics if self.n_critics > 1 else None
        self.critic = self.add_critic(
            copies=copies, delayed=settings.delay_value, **self._critic_sizes()
        )

    def choose(self, outputs: Tensor, view: View, acting: Acting) -> tuple[Tensors, None]:
        action = self.within_bounds(outputs)
        if acting != "explore":
            return action, None
        noise = {name: self.exploration * normal(x) for name, x in action.items()}
        return self.with_noise(action, noise), None

    def losses(self, batch: Transitions) -> Tensors:
        critic_losses = self.critic_losses(batch)
        return self.policy_losses(batch) | critic_losses

    def critic_losses(self, batch: Transitions) -> Tensors:
        """Q(s, a) moves toward r + γ Q'(s', μ'(s'))."""
        with torch.no_grad():
            action = self.actions.encode(self.action_ahead(batch))
            q_ahead = self.q(self.critic.target, batch, batch.ahead, action).amin(0)
            target = self.target(batch, q_ahead)
        view, taken = batch.now.view, self.actions.encode(batch.now.decision.action)
        q = self._q_from(self.critic(view, **self._critic_inputs(view, taken)), taken)
        self.log_q(batch, q, target)
        errors = distance_loss(q, target.expand_as(q), self.settings.loss_function)
        return {"critic": batch.mean(errors.sum(0))}

    def policy_losses(self, batch: Transitions) -> Tensors:
        """The policy climbs Q(s, μ(s))."""
        outputs = self.policy(batch.now.view, batch.now.first_rnn_state)
        action = self.actions.vector(self.within_bounds(outputs))
        return {"actor": -batch.mean(self._q_to_climb(batch, action))}

    def action_ahead(self, batch: Transitions) -> Tensors:
        outputs = self.policy.target(batch.ahead, batch.now.first_rnn_state)
        return self.target_action(outputs, batch.ahead)

    def q(self, critic: Any, batch: Transitions, view: View, action: Tensor) -> Tensor:
        """`[critics, batch, time, agents]`, for an encoded action that replay doesn't hold."""
        return self._q(critic, batch, view, action, self._critic_inputs(view, action))

    def _q(
        self, critic: Any, batch: Transitions, view: View, action: Tensor, inputs: Tensors
    ) -> Tensor:
        if (taken := self.replayed(batch, view)) is None:
            return self._q_from(critic(view, **inputs), action)
        past = self._critic_inputs(view, self.actions.encode(taken))
        return self._q_from(critic.branching(view, past, **inputs), action)

    def within_bounds(self, outputs: Tensor) -> Tensors:
        """The action's continuous heads."""
        action = self.actions.from_vector(outputs[..., : self.actions.n_continuous])
        return {
            name: box.low + (box.high - box.low) * (action[name].tanh() + 1) / 2
            if self._squashes and box.bounded
            else action[name].clamp(box.low, box.high)
            for name, box in self.actions.boxes.items()
        }

    def with_noise(self, action: Tensors, noise: Tensors) -> Tensors:
        """The noise is in units of half a head's range, and the sum stays within its bounds."""
        noisy = dict(action)
        for name, box in self.actions.boxes.items():
            unit = (box.high - box.low) / 2 if box.bounded else 1
            noisy[name] = (action[name] + unit * noise[name]).clamp(box.low, box.high)
        return noisy

    def distance(self, one: Tensor, other: Tensor, view: View) -> Tensor:
        return self.imitation_loss(one, other, view).sqrt()

    def imitation_loss(self, student: Tensor, teacher: Tensor, view: View) -> Tensor:
        ours, theirs = (torch.cat(self._behaviour(x, view), -1) for x in (student, teacher))
        return (ours - theirs).square().sum(-1)

    def critic_outputs(self, critic: Any, batch: Rows) -> Tensor:
        inputs = self._critic_inputs(batch.view, self.actions.encode(batch.decision.action))
        values: Tensor = critic(batch.view, **inputs)
        return values.movedim(0, -1).flatten(-2) if isinstance(critic, Ensemble) else values

    def recorded_value(self, rows: Rows) -> Tensor:
        taken = self.actions.encode(rows.decision.action)
        outputs = self.critic(rows.view, **self._critic_inputs(rows.view, taken))
        return self.rewards.unit * self._q_from(outputs, taken).amin(0)

    def _q_to_climb(self, batch: Transitions, action: Tensor) -> Tensor:
        """With `own_q`, each agent's Q is for the case that it alone changes its action."""
        view = batch.now.view
        with self.critic.without_gradients() as critics:
            critic = critics[0] if isinstance(critics, Ensemble) else critics
            if not (self.centralised and self.settings.own_q):
                return self.q(critic, batch, view, action)[0]
            taken = self.actions.encode(batch.now.decision.action)
            if critic.is_agent_specific:
                inputs = self._critic_inputs(view, taken)
                inputs["own_action"] = action[..., : inputs["action"].shape[-1]]
                return self._q(critic, batch, view, action, inputs)[0]
            alone = torch.eye(len(self.spec.agents), dtype=torch.bool, device=self.device)
            each = (self.q(critic, batch, view, action.where(x[:, None], taken))[0] for x in alone)
            return torch.stack([q[..., agent] for agent, q in enumerate(each)], -1)

    def _behaviour(self, outputs: Tensor, view: View) -> list[Tensor]:
        if self._squashes:
            return [*self.within_bounds(outputs).values()]
        return [outputs[..., : self.actions.n_continuous]]

    def _critic_sizes(self) -> dict[str, Any]:
        return {"n_actions": self.actions.n_encoded}

    def _critic_inputs(self, view: View, action: Tensor) -> Tensors:
        return {"action": action}

    def _q_from(self, outputs: Tensor, action: Tensor) -> Tensor:
        """From the critics' outputs to `[critics, batch, time, agents]`."""
        return outputs.reshape(-1, *action.shape[:-1])


class Iddpg(Ddpg):
    capturable = True


class Maddpg(Iddpg):
    capturable = True


class DiscreteDdpg(Ddpg):
    """DDPG for actions with discrete heads, and perhaps continuous ones beside them.

    A critic takes each choice as one-hot, and the policy's gradient passes through a Gumbel-softmax
    sample of it. With `q_by_choice`, the one-hot picks among the critic's outputs instead.
    """

    def choose(self, outputs: Tensor, view: View, acting: Acting) -> tuple[Tensors, None]:
        action, _ = super().choose(outputs, view, acting)
        for name, choice in self._choices(outputs, view).items():
            action[name] = choice.greedy() if acting == "greedy" else choice.sample()
        return action, None

    def policy_losses(self, batch: Transitions) -> Tensors:
        view, settings = batch.now.view, self.settings
        outputs = self.policy(view, batch.now.first_rnn_state)
        one_hots = (
            choice.straight_through(settings.gumbel_temperature)
            for choice in self._choices(outputs, view).values()
        )
        action = torch.cat([*self.within_bounds(outputs).values(), *one_hots], -1)
        # Without a penalty, the logits grow until their softmax passes no gradient.
        logits = outputs[..., self.actions.n_continuous :]
        return {
            "actor": -batch.mean(self._q_to_climb(batch, action)),
            "logits": settings.logit_penalty * batch.mean(logits.square().mean(-1)),
        }

    @property
    def _by_choice(self) -> bool:
        if (given := self.settings.q_by_choice) != "auto":
            return given
        # A model that pools the agents can't take each one's partners, nor need the user's.
        first = self._setup.config.critic_model.stages[0]
        is_small = math.prod(self.actions.choices.values()) <= MOST_OUTPUTS
        return is_small and isinstance(first, MlpConfig | RecurrentConfig | CnnConfig)

    def _choices(self, outputs: Tensor, view: View) -> dict[str, Categorical]:
        allowed = self.actions.allowed(view.action_mask)
        _, *logits = outputs.split([self.actions.n_continuous, *self.actions.choices.values()], -1)
        return {
            name: Categorical(x, allowed[name]) for name, x in zip(allowed, logits, strict=True)
        }

    def _behaviour(self, outputs: Tensor, view: View) -> list[Tensor]:
        chances = (each.logits.exp() for each in self._choices(outputs, view).values())
        return [*super()._behaviour(outputs, view), *chances]

    def _critic_sizes(self) -> dict[str, Any]:
        if not self._by_choice:
            return super()._critic_sizes()
        count = self.actions.count_combinations()
        partners = len(self.spec.agents) * count if self.centralised else 0
        return {"n_outputs": count, "n_actions": self.actions.n_continuous, "n_partners": partners}

    def _critic_inputs(self, view: View, action: Tensor) -> Tensors:
        if not self._by_choice:
            return super()._critic_inputs(view, action)
        inputs = {"action": action[..., : self.actions.n_continuous]}
        if self.centralised:
            inputs["partners"] = join_partners(self.actions.one_hot_combination(action), view.alive)
        return inputs

    def _q_from(self, outputs: Tensor, action: Tensor) -> Tensor:
        if self._by_choice:
            outputs = (outputs * self.actions.one_hot_combination(action)).sum(-1)
        return super()._q_from(outputs, action)
