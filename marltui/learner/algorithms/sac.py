"""ISAC and MASAC: soft actor-critic (Haarnoja et al., 2018; Christodoulou, 2019).

A critic takes the continuous actions as input, and gives a value for each combination of the
discrete ones. So one formula covers continuous, discrete and mixed actions.
"""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torchrl.objectives import distance_loss

from marltui.config.algorithms import MasacConfig, SacConfig
from marltui.config.schema import Config
from marltui.config.sharing import block_of_each
from marltui.learner.algorithms.base import Setup
from marltui.learner.algorithms.off_policy import OffPolicy, Transitions
from marltui.learner.algorithms.stochastic import Stochastic
from marltui.learner.data.collection import Acting
from marltui.learner.data.experience import Rows
from marltui.learner.envs.grouped import View
from marltui.learner.models.heads import StochasticHeads
from marltui.learner.models.network import Ensemble, join_agents
from marltui.learner.optim.trainable import Trainable
from marltui.learner.tensors import Tensors, masked_mean


class Sac(Stochastic, OffPolicy):
    def __init__(self, config: SacConfig, setup: Setup) -> None:
        super().__init__(setup)
        self.config = config
        self.heads = StochasticHeads(self.actions, config.scale_mapping, config.use_tanh_normal)
        self.add_policy(self.heads.n_outputs)
        self.policy.slow_down(self.experiment.off_policy_actor_lr_scale)

        # A centralised critic has outputs for every agent, or else the partners' choices as input.
        self.n_combinations, n_agents = self.actions.count_combinations(), len(self.spec.agents)
        centralised_choices = isinstance(config, MasacConfig) and bool(self.actions.choices)
        self.coupled = centralised_choices and getattr(config, "coupled_discrete_values", False)
        self.sees_partners = centralised_choices and not self.coupled
        everyones = n_agents * self.n_combinations
        blocks = block_of_each(config.share_param_critic, self.spec.agents)
        critics = Ensemble(
            self.make_critic(
                everyones if self.coupled else self.n_combinations,
                blocks,
                n_actions=self.actions.n_continuous,
                n_partners=everyones if self.sees_partners else 0,
            )
            for _ in range(config.num_qvalue_nets)
        )
        self.add("critic", critics, blocks, delayed=config.delay_qvalue)

        self.log_alpha = nn.Parameter(torch.tensor(math.log(config.alpha_init), device=self.device))
        self.add("alpha", nn.ParameterDict({"log_alpha": self.log_alpha}))
        self.target_entropy = torch.tensor(self._entropy_wanted(), device=self.device)

    @property
    def critics(self) -> Trainable[Ensemble]:
        return self.modules["critic"]

    def _entropy_wanted(self) -> float:
        if self.config.target_entropy != "auto":
            return self.config.target_entropy
        discrete = self.config.discrete_target_entropy_weight * math.log(self.n_combinations)
        return discrete - self.actions.n_continuous

    def configure(self, config: Config) -> None:
        super().configure(config)
        self.config = cast(SacConfig, config.algorithm)
        self.target_entropy.fill_(self._entropy_wanted())

    def critic_outputs(self, critic: Ensemble, batch: Rows) -> Tensor:
        return self.q(critic, batch.view, batch.decision.action).movedim(0, -1).flatten(-2)

    def choose(self, outputs: Tensor, view: View, acting: Acting) -> tuple[Tensors, None]:
        distribution = self.heads.distribution(outputs, view.action_mask)
        return distribution.greedy() if acting == "greedy" else distribution.sample(), None

    def q(self, critics: Ensemble, view: View, action: Tensors) -> Tensor:
        """`[critics, batch, time, agents, combinations]`"""
        inputs = {"action": self.actions.vector(action)}
        if self.sees_partners:
            each = torch.arange(self.n_combinations, device=self.device)
            chosen = self.actions.combination(action)[..., None] == each
            others = 1 - torch.eye(len(self.spec.agents), device=self.device)
            others = others.repeat_interleave(self.n_combinations, -1)
            inputs["partners"] = join_agents(chosen, view.alive) * others
        values = critics.forward(view, **inputs)
        if self.coupled:  # each agent takes its own part
            by_agent = values.unflatten(-1, (-1, self.n_combinations))
            values = by_agent.diagonal(dim1=-3, dim2=-2).transpose(-1, -2)
        return values

    def soft_value(self, critics: Ensemble, view: View, rnn_state: Tensor) -> tuple[Tensor, Tensor]:
        """V(s) = E[min Q(s, a) - α log π(a|s)], and the entropy -E[log π(a|s)]."""
        policy = self.heads.distribution(self.policy.network(view, rnn_state), view.action_mask)
        action, log_probs = policy.draw()
        probs = policy.choice_log_probs().exp()
        entropy = -(probs * log_probs).sum(-1)
        expected_q = (probs * self.q(critics, view, action).amin(0)).sum(-1)
        return expected_q + self.log_alpha.detach().exp() * entropy, entropy

    def losses(self, batch: Transitions) -> tuple[Tensors, Tensor]:
        now, rnn_state, config = batch.now, batch.now.first_rnn_state, self.config
        with torch.no_grad():
            least, most = config.min_alpha or 1e-30, config.max_alpha or 1e30
            self.log_alpha.clamp_(math.log(least), math.log(most))
            target = self.target(
                batch, self.soft_value(self.critics.target, batch.ahead, rnn_state)[0]
            )
        values = self.q(self.critics.network, now.view, now.decision.action)
        taken = self.actions.combination(now.decision.action).expand(values.shape[:-1])
        q = values.gather(-1, taken[..., None]).squeeze(-1)
        with self.critics.without_gradients() as critics:
            value, entropy = self.soft_value(critics, now.view, rnn_state)

        self.gauges.note(now.live, q_value=q.amin(0), q_target=target, entropy=entropy)
        losses = {
            "actor": -batch.mean(value),
            "critic": batch.mean(
                distance_loss(q, target.expand_as(q), config.loss_function).sum(0)
            ),
        }
        if not config.fixed_alpha:
            surplus = masked_mean(entropy.detach() - self.target_entropy, now.live)
            losses["alpha"] = self.log_alpha * surplus
        return losses, (q - target).abs().amax(0)
