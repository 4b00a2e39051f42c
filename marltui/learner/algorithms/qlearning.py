"""IQL, VDN (Sunehag et al., 2018) and QMIX (Rashid et al., 2018).

The policy gives a Q-value for each combination of an agent's discrete actions. VDN and QMIX train a
mix of the agents' values on the team's reward, which is the mean of theirs.
"""

import math

import torch
from torch import Tensor, nn
from torchrl.modules import QMixer
from torchrl.objectives import distance_loss

from marltui.config.algorithms import QmixSettings, QSettings
from marltui.learner.algorithms.off_policy import OffPolicy, Transitions
from marltui.learner.data.collection import Acting
from marltui.learner.data.experience import Rows
from marltui.learner.envs.grouped import View
from marltui.learner.models.distributions import Categorical
from marltui.learner.models.mlp import features, n_features
from marltui.learner.models.moments import Normaliser
from marltui.learner.models.network import join_agents
from marltui.learner.tensors import Tensors, masked_mean

LEAST_TEMPERATURE = 1e-8


class Iql(OffPolicy):
    settings: QSettings
    takes_continuous, capturable = False, True
    output_name = "Q-values"

    def build(self) -> None:
        self.add_policy(self.actions.count_combinations(), delayed=self.settings.delay_value)

    def choose(self, outputs: Tensor, view: View, acting: Acting) -> tuple[Tensors, None]:
        if self.settings.boltzmann and acting != "greedy":
            return self.actions.from_combination(self._boltzmann(outputs, view).sample()), None
        action = self.actions.from_combination(self.among_allowed(outputs, view).argmax(-1))
        if acting == "explore":
            explores = torch.rand_like(outputs[..., 0]) < self.exploration
            random = self.actions.random(view.action_mask)
            action = {name: random[name].where(explores, best) for name, best in action.items()}
        return action, None

    def _boltzmann(self, values: Tensor, view: View) -> Categorical:
        """The temperature is relative to the values' spread, so it suits any scale of rewards."""
        allowed = self.actions.allowed_combinations(view.action_mask).expand_as(values)
        centred = values - masked_mean(values, allowed, (-1,))[..., None]
        spread = masked_mean(centred.square(), allowed, (-1,))[..., None].sqrt()
        temperature = (self.exploration * spread).clamp_min(LEAST_TEMPERATURE)
        return Categorical(centred / temperature, allowed)

    def among_allowed(self, values: Tensor, view: View) -> Tensor:
        return values.where(self.actions.allowed_combinations(view.action_mask), -torch.inf)

    def q_of(self, values: Tensor, chosen: Tensor, view: View, delayed: bool) -> Tensor:
        """Each agent's value for the combination that it has chosen: `[batch, time, agents]`."""
        return values.gather(-1, chosen[..., None]).squeeze(-1)

    def q_taken(self, batch: Transitions) -> Tensor:
        now = batch.now
        values = self.policy(now.view, now.first_rnn_state)
        return self.q_of(values, self.actions.combination(now.decision.action), now.view, False)

    @torch.no_grad()
    def best_ahead(self, batch: Transitions) -> Tensor:
        ahead, rnn_state = batch.ahead, batch.now.first_rnn_state
        values = self.policy.target(ahead, rnn_state)
        ranking = self.policy(ahead, rnn_state) if self.settings.double_q else values
        return self.q_of(values, self.among_allowed(ranking, ahead).argmax(-1), ahead, True)

    def losses(self, batch: Transitions) -> Tensors:
        q, target = self.q_taken(batch), self.target(batch, self.best_ahead(batch))
        self.log_q(batch, q, target)
        return {"td": batch.mean(distance_loss(q, target, self.settings.loss_function))}


class Vdn(Iql):
    capturable = True

    def build(self) -> None:
        super().build()
        normalised = self.centralised and self.experiment.normalize_observations
        self._normaliser = Normaliser(self.spec.state if normalised else {}).to(self.device)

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
        steps = batch.onward
        going_on = (steps.live | batch.after_onward(batch.ahead.alive)) & ~steps.terminated
        future = self.mix(batch.after_onward(best).where(going_on, 0), batch.ahead, delayed=True)
        team = steps._replace(
            reward=steps.reward.where(steps.live, 0).mean(-1, keepdim=True),
            terminated=~going_on.any(-1, keepdim=True),
            live=self._counted(steps.live),
        )
        return self.returns(team, future)

    @property
    def state_size(self) -> int:
        joined = n_features(self.spec.observation.values()) * len(self.spec.agents)
        return n_features(self.spec.state.values()) or joined

    def state(self, view: View) -> Tensor:
        """The env's, or else the observations side by side: `[batch, time, state_size]`."""
        if view.state:
            entries = self._normaliser(view.state)
        else:
            seen = self.policy.network.normaliser(view.observation)
            entries = {name: join_agents(x, view.alive) for name, x in seen.items()}
        return features(map(_tamed, entries.values()), n_leading=2)

    def settle(self, recent: Rows) -> None:
        super().settle(recent)
        self._normaliser.add(recent.view.state, recent.is_step)

    def _counted(self, live: Tensor) -> Tensor:
        return live.any(-1, keepdim=True)


class Qmix(Vdn):
    settings: QmixSettings
    centralised = capturable = True

    def build(self) -> None:
        super().build()
        size, settings = self.state_size, self.settings
        mixer = QMixer((size,), settings.mixing_embed_dim, len(self.spec.agents), self.device)
        if width := settings.hypernet_embed_dim:
            for name in ("hyper_w_1", "hyper_w_final"):
                last = nn.Linear(width, getattr(mixer, name).out_features)
                setattr(mixer, name, nn.Sequential(nn.Linear(size, width), nn.ReLU(), last))
        self.mixer = self.add_module("mixer", mixer, delayed=settings.delay_value)

    def mix(self, values: Tensor, view: View, delayed: bool) -> Tensor:
        steps = self.state(view)[:, -values.shape[1] :]
        mixer = self.mixer.target if delayed else self.mixer.network
        mixed: Tensor = mixer(values[..., None].contiguous(), steps.contiguous())
        return mixed


def _tamed(state: Tensor) -> Tensor:
    """Pixels centred and shrunk. The mixer sums them all, so each Adam step would make it leap."""
    if state.dtype != torch.uint8:
        return state
    pixels = features([state], n_leading=2)
    return (pixels - pixels.mean(-1, keepdim=True)) / math.sqrt(pixels.shape[-1])
