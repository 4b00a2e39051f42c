"""IPPO and MAPPO: PPO (Schulman et al., 2017) with critics that see one agent or the group."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torchrl.objectives import distance_loss
from torchrl.objectives.value.functional import generalized_advantage_estimate

from marltui.config.algorithms import PpoConfig
from marltui.config.schema import Config
from marltui.config.sharing import block_of_each
from marltui.learner.algorithms.base import Setup
from marltui.learner.algorithms.stochastic import Stochastic
from marltui.learner.algorithms.value_scale import ValueScale
from marltui.learner.data.collection import Acting
from marltui.learner.data.experience import Experience, Rows, minibatches, rows_at
from marltui.learner.envs.grouped import View
from marltui.learner.models.heads import ActionDistribution, StochasticHeads
from marltui.learner.models.network import Network
from marltui.learner.optim.trainable import Trainable
from marltui.learner.tensors import Tensors, masked_mean, move


class Minibatch(NamedTuple):
    now: Rows
    advantage: Tensor
    value_target: Tensor


class Ppo(Stochastic):
    def __init__(self, config: PpoConfig, setup: Setup) -> None:
        super().__init__(setup)
        self.config = config
        self.clip_epsilon = torch.tensor(config.clip_epsilon, device=self.device)
        self.entropy_coef = torch.tensor(config.entropy_coef, device=self.device)
        self.scale = ValueScale(self.device)
        self.heads = StochasticHeads(self.actions, config.scale_mapping, config.use_tanh_normal)
        self.add_policy(self.heads.n_outputs, self.heads.means)
        blocks = block_of_each(config.share_param_critic, self.spec.agents)
        self.add("critic", self.make_critic(1, blocks), blocks)
        for module in self.modules.values():
            module.network.scale_outputs(self.experiment.on_policy_output_init_scale)

    @property
    def critic(self) -> Trainable[Network]:
        return self.modules["critic"]

    def configure(self, config: Config) -> None:
        super().configure(config)
        self.config = cast(PpoConfig, config.algorithm)
        self.clip_epsilon.fill_(self.config.clip_epsilon)
        self.entropy_coef.fill_(self.config.entropy_coef)

    def critic_outputs(self, critic: Network, batch: Rows) -> Tensor:
        return critic.forward(batch.view)

    def choose(self, outputs: Tensor, view: View, acting: Acting) -> tuple[Tensors, Tensor]:
        distribution = self.heads.distribution(outputs, view.action_mask)
        action = distribution.greedy() if acting == "greedy" else distribution.sample()
        return action, distribution.log_prob(action)

    def distribution(self, batch: Rows) -> ActionDistribution:
        outputs = self.policy.network(batch.view, batch.first_rnn_state)
        return self.heads.distribution(outputs, batch.view.action_mask)

    def value(self, batch: Rows) -> Tensor:
        values: Tensor = self.critic.network(batch.view)
        return values.squeeze(-1)

    def learn(self, experience: Experience) -> Iterator[None]:
        experience = move(experience, self.device)
        rows, size = experience.rows, self.experiment.on_policy_minibatch_size
        values = torch.zeros_like(rows.reward)
        for places, own in minibatches(rows, size, self.recurrent, with_closing_rows=True):
            yield
            # Padding repeats a trajectory's last row, and adds nothing to it.
            found = self._values_at(rows, places).where(own[..., None], 0)
            values.index_add_(0, places.flatten(), found.flatten(0, 1))
        advantages, targets = self.advantages(experience, self.scale.values(values))
        self.gauges.note(rows.live, value_error=advantages, value_target=targets)
        self.gauges.keep(self.gauges.take())
        if self.experiment.on_policy_scale_values:
            self.scale.follow(targets, rows.live)
        targets = self.scale.outputs(targets)

        def gather(places: Tensor, own: Tensor) -> Minibatch:
            now, advantage, target = rows_at((rows, advantages, targets), places)
            now = now._replace(is_step=own)
            if self.config.normalize_advantage:
                advantage = standardised(advantage, now.live)
            return Minibatch(now, advantage, target)

        for _ in range(self.experiment.on_policy_n_minibatch_iters):
            for places, own in minibatches(rows, size, self.recurrent):
                yield
                self.minimise(partial(gather, places, own), lambda batch: self.losses(*batch))

    @torch.no_grad()
    def _values_at(self, rows: Rows, places: Tensor) -> Tensor:
        parts = self.updater.in_pieces(len(places), lambda n: self.value(rows_at(rows, places[n])))
        return torch.cat(parts)

    def advantages(self, experience: Experience, values: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's generalised advantage estimate, and its value target."""
        rows, now, then = experience.rows, experience.grid, experience.grid + 1
        done = rows.terminated[now] | ~rows.view.alive[then] | ~rows.is_step[then, None]
        advantage = torch.zeros_like(values)
        advantage[now], _ = generalized_advantage_estimate(
            self.experiment.gamma,
            self.config.lmbda,
            state_value=values[now],
            next_state_value=values[then],
            reward=rows.reward[now],
            done=done,
            terminated=rows.terminated[now],
        )
        return advantage, advantage + values

    def losses(self, batch: Rows, advantage: Tensor, value_target: Tensor) -> Tensors:
        distribution, live = self.distribution(batch), batch.live
        log_prob, entropy = distribution.log_prob(batch.decision.action), distribution.entropy()
        change = log_prob - batch.decision.log_prob
        ratio = change.where(live, 0).exp()
        clipped = ratio.clamp(1 - self.clip_epsilon, 1 + self.clip_epsilon)
        objective = torch.minimum(ratio * advantage, clipped * advantage)
        error = distance_loss(self.value(batch), value_target, self.config.loss_critic_type)
        self.gauges.note(live, log_ratio=change, log_prob=log_prob, entropy=entropy)
        return {
            "objective": -masked_mean(objective, live),
            "entropy": -self.entropy_coef * masked_mean(entropy, live),
            "critic": self.config.critic_coef * masked_mean(error, live),
        }

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"value_scale": self.scale.centre_and_unit}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if "value_scale" in state:
            self.scale.centre_and_unit.copy_(state["value_scale"])


def standardised(advantage: Tensor, live: Tensor) -> Tensor:
    """Agent by agent, since their rewards may be on different scales."""
    centred = advantage - masked_mean(advantage, live, dim=(0, 1))
    return centred / (masked_mean(centred.square(), live, dim=(0, 1)).sqrt() + 1e-6)
