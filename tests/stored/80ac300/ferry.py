"""The user's own env of the stored run `own-env`."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Ferry(ParallelEnv):
    """Each boat is paid for steering to the bank that it is shown."""

    metadata = {"name": "ferry"}
    possible_agents = ["boat_0", "boat_1"]

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        rewards = {agent: float(action == self.time % 2) for agent, action in actions.items()}
        self.time += 1
        over = dict.fromkeys(actions, self.time == 4)
        self.agents = [agent for agent in actions if not over[agent]]
        seen = dict.fromkeys(actions, np.int64(self.time % 2))
        return seen, rewards, over, dict.fromkeys(actions, False), {}
