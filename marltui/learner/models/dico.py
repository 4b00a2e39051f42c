"""Diversity control (Bettini, Kortvelesy and Prorok, 2024).

Agent i's policy is shared(o) + deviation_i(o) × desired SND / the deviations' estimated SND.
"""

import torch
from torch import Tensor

from marltui.config.sections.models import DicoConfig
from marltui.learner.envs.grouped import View
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.models.network import PLAIN, Network, Options
from marltui.learner.models.stacked import as_block
from marltui.learner.tensors import masked_mean


class Dico(Network):
    desired: Tensor
    estimate: Tensor
    means: Tensor

    def __init__(
        self,
        config: DicoConfig,
        spec: GroupSpec,
        n_outputs: int,
        means: list[int],
        options: Options = PLAIN,
    ) -> None:
        """`means` are the outputs that are an action's mean. Only those deviate."""
        self._n_agents = len(spec.agents)
        super().__init__(config.mlp, spec, n_outputs, (0,) * self._n_agents, options)
        self.deviation = Network(
            config.mlp, spec, len(means), tuple(range(self._n_agents)), options
        )
        self._tau = config.tau
        self.register_buffer("estimate", torch.tensor(0.0))
        self.register_buffer("desired", torch.tensor(config.desired_snd), persistent=False)
        self.register_buffer("means", torch.tensor(means), persistent=False)

    def advance(
        self, view: View, rnn_state: Tensor | None, **given: Tensor
    ) -> tuple[Tensor, Tensor]:
        shared, rnn_state = super().advance(view, rnn_state)
        estimate = self.estimate
        if self.training and torch.is_grad_enabled():
            everyones = self._on_all_observations(view)
            deviation = everyones.diagonal(dim1=0, dim2=3).transpose(-1, -2)
            estimate = torch.lerp(estimate.clone(), self._diversity(everyones, view), self._tau)
            self.estimate.copy_(estimate.detach())
        else:
            deviation = self.deviation(view)
        is_free = (self.desired < 0) | (estimate <= 0)
        scale = torch.where(is_free, 1, self.desired / estimate.clamp_min(1e-12))
        return shared.index_add(-1, self.means, scale * deviation), rnn_state

    @torch.no_grad()
    def calibrate(self, view: View) -> None:
        """Make the estimate exact before the policy acts: the average lags growing deviations."""
        self.estimate.copy_(self._diversity(self._on_all_observations(view), view))

    def rehearse(self, view: View) -> None:
        self.calibrate(view)
        super().rehearse(view)

    def _on_all_observations(self, view: View) -> Tensor:
        """Each agent's deviation on every agent's observations, stacked in front."""
        each = []
        for agent in range(self._n_agents):
            with as_block(self.deviation, agent):
                each.append(self.deviation(view))
        return torch.stack(each)

    def _diversity(self, each: Tensor, view: View) -> Tensor:
        pairs = [(a - b).norm(dim=-1) for n, a in enumerate(each) for b in each[:n]]
        if not pairs:
            return torch.zeros_like(self.estimate)
        return masked_mean(torch.stack(pairs).mean(0), view.alive)
