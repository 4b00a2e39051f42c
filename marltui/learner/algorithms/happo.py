"""HAPPO (Kuba et al., 2022): MAPPO whose agents are updated one after another, in a random order.

Each agent's advantage is weighted by how much more likely the agents before it have just made the
actions that they took. So it improves on the team as it now is, and not as it was. The turns go on
from group to group.
"""

import torch
from torch import Tensor

from marltui.learner.algorithms.on_policy import Minibatch
from marltui.learner.algorithms.ppo import Mappo
from marltui.learner.data.experience import Experience, Rows
from marltui.learner.optim.phases import Phase


class Happo(Mappo):
    capturable = takes_turns = True

    def prepare(self, experience: Experience) -> dict[str, Tensor]:
        """The agents have one advantage, from the mean of their rewards."""
        rows = experience.rows._replace(reward=experience.rows.mean_reward)
        return super().prepare(experience._replace(rows=rows))

    def train(self, rows: Rows, extras: dict[str, Tensor]) -> None:
        inherited = self.peers.ratio_so_far(rows)
        own = torch.ones_like(inherited)
        log_prob = self.for_all_rows(rows, self.log_prob)
        for agent in self.shuffled_agents():
            phase = Phase(self.weighted_losses, modules=["policy"], agents=[agent])
            self.run_epochs(rows, extras | {"factor": (inherited * own)[:, None]}, [phase])
            before, log_prob = log_prob, self.for_all_rows(rows, self.log_prob)
            own = own * self.probability_ratio(log_prob - before, rows.live)[:, agent]
        self.peers.end_turn(rows, own)
        self.run_epochs(rows, extras, [Phase(self.critic_losses, modules=["critic"])])

    def log_prob(self, rows: Rows) -> Tensor:
        return self.distribution(rows).log_prob(rows.decision.action)

    def weighted_losses(self, batch: Minibatch) -> dict[str, Tensor]:
        advantage = batch.extras["factor"] * batch.extras["advantage"]
        return self.policy_losses(batch._replace(extras={"advantage": advantage}))
