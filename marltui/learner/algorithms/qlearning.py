"""IQL, VDN (Sunehag et al., 2018) and QMIX (Rashid et al., 2018).

The policy gives a Q-value for each combination of an agent's discrete actions. VDN and QMIX train a
mix of the agents' values on the team's reward, which is the mean of theirs.
"""

import math

import torch
from torch import Tensor
from torchrl.modules import QMixer
from torchrl.objectives import distance_loss

from marltui.config.algorithms import QmixSettings, QSettings
from marltui.learner.algorithms.off_policy import OffPolicy, Transitions
from marltui.learner.data.collection import Acting
from marltui.learner.envs.grouped import View
from marltui.learner.models.mlp import features, n_features
from marltui.learner.models.network import join_agents
from marltui.learner.tensors import Tensors, masked_mean


class Iql(OffPolicy):
    settings: QSettings
    takes_continuous, capturable = False, True
    output_name = "Q-values"

    def build(self) -> None:
        self.add_policy(self.actions.count_combinations(), delayed=self.settings.delay_value)

    def choose(self, outputs: Tensor, view: View, acting: Acting) -> tuple[Tensors, None]:
        action = self.actions.from_combination(self.among_allowed(outputs, view).argmax(-1))
        if acting == "explore":
            explores = torch.rand_like(outputs[..., 0]) < self.exploration
            random = self.actions.random(view.action_mask)
            action = {name: random[name].where(explores, best) for name, best in action.items()}
        return action, None

    def among_allowed(self, values: Tensor, view: View) -> Tensor:
        return values.where(self.actions.allowed_combinations(view.action_mask), -torch.inf)

    def q_taken(self, batch: Transitions) -> Tensor:
        taken = self.actions.combination(batch.now.decision.action)[..., None]
        values: Tensor = self.policy(batch.now.view, batch.now.first_rnn_state)
        return values.gather(-1, taken).squeeze(-1)

    @torch.no_grad()
    def best_ahead(self, batch: Transitions) -> Tensor:
        values = self.policy.target(batch.ahead, batch.now.first_rnn_state)
        return self.among_allowed(values, batch.ahead).amax(-1)

    def losses(self, batch: Transitions) -> Tensors:
        q, target = self.q_taken(batch), self.target(batch, self.best_ahead(batch))
        self.log_q(batch, q, target)
        return {"td": batch.mean(distance_loss(q, target, self.settings.loss_function))}


class Vdn(Iql):
    capturable = True

    def mix(self, values: Tensor, view: View, delayed: bool) -> Tensor:
        """The team's value, with an agent dimension of 1."""
        return values.sum(-1, keepdim=True)

    def losses(self, batch: Transitions) -> Tensors:
        own, best = self.q_taken(batch), self.best_ahead(batch)
        q = self.mix(own.where(batch.live, 0), batch.now.view, delayed=False)
        target = self.team_target(batch, best)
        self.log_q(batch, q, target, by_agent=own)
        error = distance_loss(q, target, self.settings.loss_function)
        return {"td": masked_mean(error * batch.importance, self._counted(batch.live))}

    @torch.no_grad()
    def team_target(self, batch: Transitions, best: Tensor) -> Tensor:
        now = batch.now
        going_on = (now.live | batch.after(batch.ahead.alive)) & ~now.terminated
        future = self.mix(batch.after(best).where(going_on, 0), batch.ahead, delayed=True)
        reward = now.reward.where(now.live, 0).mean(-1, keepdim=True)
        return reward + self.experiment.gamma * future.where(going_on.any(-1, keepdim=True), 0)

    def _counted(self, live: Tensor) -> Tensor:
        return live.any(-1, keepdim=True)


class Qmix(Vdn):
    settings: QmixSettings
    centralised = capturable = True

    def build(self) -> None:
        super().build()
        spec, n_agents = self.spec, len(self.spec.agents)
        size = n_features(spec.state.values()) or n_features(spec.observation.values()) * n_agents
        mixer = QMixer((size,), self.settings.mixing_embed_dim, n_agents, self.device)
        self.mixer = self.add_module("mixer", mixer, delayed=self.settings.delay_value)

    def mix(self, values: Tensor, view: View, delayed: bool) -> Tensor:
        state = view.state or {k: join_agents(x, view.alive) for k, x in view.observation.items()}
        steps = features(map(_tamed, state.values()), n_leading=2)[:, -values.shape[1] :]
        mixer = self.mixer.target if delayed else self.mixer.network
        mixed: Tensor = mixer(values[..., None].contiguous(), steps.contiguous())
        return mixed


def _tamed(state: Tensor) -> Tensor:
    """Pixels centred and shrunk. The mixer sums them all, so each Adam step would make it leap."""
    if state.dtype != torch.uint8:
        return state
    pixels = features([state], n_leading=2)
    return (pixels - pixels.mean(-1, keepdim=True)) / math.sqrt(pixels.shape[-1])
