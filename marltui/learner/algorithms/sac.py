"""ISAC and MASAC: soft actor-critic (Haarnoja et al., 2018; Christodoulou, 2019).

A critic takes the continuous actions as input, and gives a value for each combination of the
discrete ones. So one formula covers continuous, discrete and mixed actions.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torchrl.objectives import distance_loss

from marltui.config.sections.algorithms import MasacSettings, SacSettings
from marltui.learner.algorithms.off_policy import OffPolicy, Transitions
from marltui.learner.algorithms.stochastic import Stochastic
from marltui.learner.data.experience import Rows
from marltui.learner.envs.grouped import View
from marltui.learner.models.joining import join_partners
from marltui.learner.models.network import Ensemble
from marltui.learner.tensors import Tensors, masked_mean


class Isac(Stochastic, OffPolicy):
    settings: SacSettings
    capturable = True

    def build(self) -> None:
        settings = self.settings
        self.add_stochastic_policy()
        self.policy.scale_lr(self.experiment.off_policy_actor_lr_scale)

        self.n_combinations, n_agents = self.actions.count_combinations(), len(self.spec.agents)
        coupled = getattr(settings, "coupled_discrete_values", False)
        self.sees_partners = self.centralised and bool(self.actions.choices) and not coupled
        self.critic = self.add_critic(
            self.n_combinations,
            copies=settings.num_qvalue_nets,
            delayed=settings.delay_qvalue,
            n_actions=self.actions.n_continuous,
            n_partners=n_agents * self.n_combinations * self.sees_partners,
        )
        self.log_alpha = nn.Parameter(
            torch.tensor(math.log(settings.alpha_init), device=self.device)
        )
        self.add_module("alpha", nn.ParameterDict({"log_alpha": self.log_alpha}))

    @property
    def target_entropy(self) -> float:
        if self.settings.target_entropy != "auto":
            return self.settings.target_entropy
        discrete = self.settings.discrete_target_entropy_weight * self.actions.most_entropy
        return discrete - self.actions.n_free + self.actions.log_half_ranges

    @property
    def max_alpha(self) -> float | None:
        """Agents that must agree can't hold the target entropy, so α would rise until they part."""
        settings = self.settings
        if settings.max_alpha != "auto":
            return settings.max_alpha
        if self.actions.n_continuous:
            return None
        return max(settings.alpha_init, settings.min_alpha or 0)

    def critic_outputs(self, critic: Any, batch: Rows) -> Tensor:
        return self.q(critic, batch.view, batch.decision.action).movedim(0, -1).flatten(-2)

    def recorded_value(self, rows: Rows) -> Tensor:
        taken = self.actions.combination(rows.decision.action)[..., None]
        values = self.q(self.critic.network, rows.view, rows.decision.action).amin(0)
        return self.rewards.unit * values.gather(-1, taken).squeeze(-1)

    def q(
        self, critics: Ensemble, view: View, action: Tensors, taken: Tensors | None = None
    ) -> Tensor:
        """`[critics, batch, time, agents, combinations]`. Critics remember `taken`, if given."""
        inputs = self._critic_inputs(view, action)
        if taken is None:
            return critics.forward(view, **inputs)
        return critics.branching(view, self._critic_inputs(view, taken), **inputs)

    def soft_value(
        self, critics: Ensemble, batch: Transitions, view: View
    ) -> tuple[Tensor, Tensor]:
        """V(s) = E[min Q(s, a) - α log π(a|s)], and the entropy -E[log π(a|s)]."""
        outputs = self.policy(view, batch.now.first_rnn_state)
        policy = self.heads.distribution(outputs, view.action_mask)
        action, log_probs = policy.draw()
        probs = policy.choice_log_probs().exp()
        entropy = -(probs * log_probs).sum(-1)
        q = self.q(critics, view, action, self.replayed(batch, view)).amin(0)
        return (probs * q).sum(-1) + self.log_alpha.detach().exp() * entropy, entropy

    def losses(self, batch: Transitions) -> Tensors:
        now, settings = batch.now, self.settings
        with torch.no_grad():
            least, most = settings.min_alpha or 1e-30, self.max_alpha or 1e30
            self.log_alpha.clamp_(math.log(least), math.log(most))
            target = self.target(batch, self.soft_value(self.critic.target, batch, batch.ahead)[0])
        values = self.q(self.critic.network, now.view, now.decision.action)
        taken = self.actions.combination(now.decision.action).expand(values.shape[:-1])
        q = values.gather(-1, taken[..., None]).squeeze(-1)
        with self.critic.without_gradients() as critics:
            value, entropy = self.soft_value(critics, batch, now.view)

        self.log_q(batch, q, target)
        self.gauges.note(batch.live, entropy=entropy)
        errors = distance_loss(q, target.expand_as(q), settings.loss_function).sum(0)
        losses = {"actor": -batch.mean(value), "critic": batch.mean(errors)}
        if not settings.fixed_alpha:
            surplus = masked_mean(entropy.detach() - self._tensors["target_entropy"], batch.live)
            losses["alpha"] = self.log_alpha * surplus
        return losses

    def metrics(self) -> Mapping[str, Tensor | float]:
        return {"alpha": self.log_alpha.exp()}

    def _critic_inputs(self, view: View, action: Tensors) -> Tensors:
        inputs = {"action": self.actions.vector(action)}
        if self.sees_partners:
            chosen = self.actions.one_hot_combination(self.actions.encode(action))
            inputs["partners"] = join_partners(chosen, view.alive)
        return inputs

    def _set_rates(self) -> None:
        super()._set_rates()
        self.modules["alpha"].set_lr(self.settings.alpha_lr)

    def _numbers(self) -> dict[str, float]:
        return {"target_entropy": self.target_entropy}


class Masac(Isac):
    settings: MasacSettings
    capturable = True
