"""A task whose action has five heads."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

DIALS, POSITIONS = 5, 4


class Dials(ParallelEnv):
    """Each agent sees where five dials should point, and earns the share that it sets right.

    The best return is 1, and guessing earns 0.25.
    """

    metadata = {"name": "dials"}
    possible_agents = ["agent_0", "agent_1"]

    def observation_space(self, agent):
        return spaces.MultiDiscrete([POSITIONS] * DIALS)

    def action_space(self, agent):
        return spaces.MultiDiscrete([POSITIONS] * DIALS)

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "_random"):
            self._random = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self._wanted = {
            agent: self._random.integers(POSITIONS, size=DIALS) for agent in self.agents
        }
        return self._wanted, {}

    def step(self, actions):
        rewards = {agent: np.mean(actions[agent] == self._wanted[agent]) for agent in self.agents}
        self.agents = []
        return (
            self._wanted,
            rewards,
            dict.fromkeys(rewards, True),
            dict.fromkeys(rewards, False),
            {},
        )
