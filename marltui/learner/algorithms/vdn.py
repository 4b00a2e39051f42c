"""VDN (Sunehag et al., 2018): the sum of the agents' values is trained on their mean reward."""

import math

import torch
from torch import Tensor

from marltui.learner.algorithms.iql import Iql
from marltui.learner.algorithms.off_policy import Transitions
from marltui.learner.data.experience import Rows
from marltui.learner.envs.grouped import View
from marltui.learner.models.joining import join_agents
from marltui.learner.models.mlp import features, n_features
from marltui.learner.models.moments import Normaliser
from marltui.learner.tensors import Tensors, masked_mean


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
        own, q = self.team_q(batch)
        target = self.team_target(batch, self.best_ahead(batch))
        self.log_q(batch, q, target, by_agent=own)
        error = self.error(q, target)
        return {"td": masked_mean(error * batch.importance, self._counted(batch.live))}

    def team_q(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        """Each agent's value for the action that it took, and the team's."""
        own = self.q_taken(batch)
        return own, self.mix(own.where(batch.live, 0), batch.now.view, delayed=False)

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


def _tamed(state: Tensor) -> Tensor:
    """Pixels centred and shrunk. The mixer sums them all, so each Adam step would make it leap."""
    if state.dtype != torch.uint8:
        return state
    pixels = features([state], n_leading=2)
    return (pixels - pixels.mean(-1, keepdim=True)) / math.sqrt(pixels.shape[-1])
