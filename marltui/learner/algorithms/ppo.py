"""IPPO and MAPPO: PPO (Schulman et al., 2017) with critics that see one agent or the group."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torchrl.objectives import distance_loss
from torchrl.objectives.value.functional import generalized_advantage_estimate

from marltui.config.schema import Config
from marltui.config.sharing import Sharing, block_of_each
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.envs.grouped import GroupSpec, View
from marltui.learner.experience import Decision, Experience
from marltui.learner.models.heads import ActionDistribution, ActionHeads
from marltui.learner.models.mlp import GroupMlp
from marltui.learner.tensors import Tensors, masked_mean, move, take
from marltui.learner.trainable import Trainable


class Minibatch(NamedTuple):
    view: View
    decision: Decision
    advantage: Tensor
    value_target: Tensor


class Ppo(Algorithm):
    def __init__(
        self, config: Config, spec: GroupSpec, sharing: Sharing, device: torch.device
    ) -> None:
        super().__init__(spec, sharing, device)
        self.config, self.experiment = config.algorithm, config.experiment
        self.clip_epsilon = torch.tensor(self.config.clip_epsilon, device=device)
        self.entropy_coef = torch.tensor(self.config.entropy_coef, device=device)
        self.heads = ActionHeads(
            spec.action, self.config.scale_mapping, self.config.use_tanh_normal, device
        )
        blocks = block_of_each(sharing, spec.agents)
        policy = GroupMlp(config.model, spec, self.heads.n_outputs, blocks, centralised=False)
        self.modules["policy"] = Trainable(policy.to(device), blocks, self.experiment)
        blocks = block_of_each(self.config.share_param_critic, spec.agents)
        critic = GroupMlp(config.critic_model, spec, 1, blocks, self.config.centralised)
        self.modules["critic"] = Trainable(critic.to(device), blocks, self.experiment)

    def distribution(self, view: View) -> ActionDistribution:
        return self.heads.distribution(self.policy.network(view.observation))

    def value(self, view: View) -> Tensor:
        values: Tensor = self.modules["critic"].network(view.observation)
        return values.squeeze(-1)

    def act(self, view: View, greedy: bool) -> Decision:
        distribution = self.distribution(view)
        action = distribution.greedy() if greedy else distribution.sample()
        return Decision(action, distribution.log_prob(action))

    def learn(self, experience: Experience) -> Iterator[None]:
        experience = move(experience, self.device)
        rows, steps = experience.rows, experience.grid.flatten()
        size = self.experiment.on_policy_minibatch_size
        values = []
        for chunk in torch.arange(len(rows.is_step), device=self.device).split(size):
            yield
            with torch.no_grad():
                values.append(self.value(take(rows.view, chunk)))
        batch = Minibatch(rows.view, rows.decision, *self.advantages(experience, torch.cat(values)))

        for _ in range(self.experiment.on_policy_n_minibatch_iters):
            for chosen in steps[torch.randperm(len(steps), device=self.device)].split(size):
                yield
                self.minimise(self.losses(take(batch, chosen)), "policy", "critic")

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

    def losses(self, batch: Minibatch) -> Tensors:
        distribution, alive = self.distribution(batch.view), batch.view.alive
        ratio = (distribution.log_prob(batch.decision.action) - batch.decision.log_prob).exp()
        clipped = ratio.clamp(1 - self.clip_epsilon, 1 + self.clip_epsilon)
        objective = torch.minimum(ratio * batch.advantage, clipped * batch.advantage)
        error = distance_loss(
            self.value(batch.view), batch.value_target, self.config.loss_critic_type
        )
        return {
            "objective": -masked_mean(objective, alive),
            "entropy": -self.entropy_coef * masked_mean(distribution.entropy(), alive),
            "critic": self.config.critic_coef * masked_mean(error, alive),
        }
