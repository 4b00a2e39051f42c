"""IQL, VDN (Sunehag et al., 2018) and QMIX (Rashid et al., 2018).

The policy gives a Q-value for each combination of an agent's discrete actions. VDN and QMIX train a
mix of the agents' values on the team's reward, which is the mean of theirs.
"""

import math

import torch
from torch import Tensor
from torchrl.modules import QMixer
from torchrl.objectives import distance_loss

from marltui.config.algorithms import QLearningConfig, QmixConfig
from marltui.learner.algorithms.base import Setup
from marltui.learner.algorithms.off_policy import OffPolicy, Transitions
from marltui.learner.data.collection import Acting
from marltui.learner.data.experience import Rows
from marltui.learner.envs.grouped import View
from marltui.learner.models.mlp import features, n_features
from marltui.learner.models.network import join_agents
from marltui.learner.tensors import Tensors, masked_mean


class QLearning(OffPolicy):
    output_name = "Q-values"

    def __init__(self, config: QLearningConfig, setup: Setup) -> None:
        super().__init__(setup)
        self.config = config
        self.add_policy(self.actions.count_combinations(), delayed=config.delay_value)
        if isinstance(config, QmixConfig):
            spec, n_agents = self.spec, len(self.spec.agents)
            size = (
                n_features(spec.state.values()) or n_features(spec.observation.values()) * n_agents
            )
            mixer = QMixer((size,), config.mixing_embed_dim, n_agents, self.device)
            self.add("mixer", mixer, delayed=config.delay_value)

    def choose(self, outputs: Tensor, view: View, acting: Acting) -> tuple[Tensors, None]:
        action = self.actions.from_combination(self.among_allowed(outputs, view).argmax(-1))
        if acting == "explore":
            explores = torch.rand_like(outputs[..., 0]) < self.exploration
            random = self.actions.random(view.action_mask)
            action = {name: random[name].where(explores, best) for name, best in action.items()}
        return action, None

    def distance(self, one: Tensor, other: Tensor, view: View) -> Tensor:
        """Total variation between greedy policies: whether they disagree."""
        first, second = (self.among_allowed(values, view).argmax(-1) for values in (one, other))
        return (first != second).float()

    def among_allowed(self, values: Tensor, view: View) -> Tensor:
        return values.where(self.actions.allowed_combinations(view.action_mask), -torch.inf)

    def mix(self, values: Tensor, view: View, delayed: bool) -> Tensor:
        """The team's value, with an agent dimension of 1."""
        if "mixer" not in self.modules:
            return values.sum(-1, keepdim=True)
        state = view.state or {k: join_agents(x, view.alive) for k, x in view.observation.items()}
        steps = features(map(_tamed, state.values()), n_leading=2)[
            :, -values.shape[1] :
        ].contiguous()
        mixer = self.modules["mixer"].target if delayed else self.modules["mixer"].network
        mixed: Tensor = mixer(values[..., None].contiguous(), steps)
        return mixed

    def counted(self, batch: Rows) -> Tensor:
        return batch.live if self.config.name == "iql" else batch.live.any(-1, keepdim=True)

    def losses(self, batch: Transitions) -> tuple[Tensors, Tensor]:
        now, ahead, rnn_state = batch.now, batch.ahead, batch.now.first_rnn_state
        taken = self.actions.combination(now.decision.action)[..., None]
        q = self.policy.network(now.view, rnn_state).gather(-1, taken).squeeze(-1)
        with torch.no_grad():
            best = self.among_allowed(self.policy.target(ahead, rnn_state), ahead).amax(-1)
        self.gauges.note(now.live, q_value=q)

        if self.config.name == "iql":
            target = self.target(batch, best)
        else:
            q = self.mix(q.where(now.live, 0), now.view, delayed=False)
            target = self.team_target(batch, best)
        error, live = distance_loss(q, target, self.config.loss_function), self.counted(now)
        self.gauges.note(live, q_target=target)
        return {"td": masked_mean(error * batch.importance, live)}, q - target

    @torch.no_grad()
    def team_target(self, batch: Transitions, best: Tensor) -> Tensor:
        now = batch.now
        going_on = (now.live | batch.after(batch.ahead.alive)) & ~now.terminated
        future = self.mix(batch.after(best).where(going_on, 0), batch.ahead, delayed=True)
        reward = now.reward.where(now.live, 0).mean(-1, keepdim=True)
        return reward + self.experiment.gamma * future.where(going_on.any(-1, keepdim=True), 0)


def _tamed(state: Tensor) -> Tensor:
    """Pixels centred and shrunk. The mixer sums them all, so each Adam step would make it leap."""
    if state.dtype != torch.uint8:
        return state
    pixels = features([state], n_leading=2)
    return (pixels - pixels.mean(-1, keepdim=True)) / math.sqrt(pixels.shape[-1])
