"""A small task from pixels, and a convolutional model written for one agent."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from torch import nn

SIDE = 12
STEPS = 5


class Beacons(ParallelEnv):
    """Each agent sees noise with one bright quarter, and earns 1 for naming that quarter.

    The best return is 5, and guessing earns 1.25.
    """

    metadata = {"name": "beacons"}

    def __init__(self, n_agents=4):
        self.possible_agents = [f"agent_{n}" for n in range(n_agents)]
        self._random = np.random.default_rng()

    def observation_space(self, agent):
        return spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)

    def action_space(self, agent):
        return spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self.agents, self._steps = list(self.possible_agents), 0
        return self._look(), {}

    def step(self, actions):
        rewards = {agent: float(actions[agent] == self._quarters[agent]) for agent in self.agents}
        self._steps += 1
        out_of_time = dict.fromkeys(self.agents, self._steps == STEPS)
        observations = self._look()
        if self._steps == STEPS:
            self.agents = []
        return observations, rewards, dict.fromkeys(rewards, False), out_of_time, {}

    def _look(self):
        self._quarters = {agent: self._random.integers(4) for agent in self.agents}
        images, half = {}, SIDE // 2
        for agent, quarter in self._quarters.items():
            top, left = half * np.array(divmod(quarter, 2))
            images[agent] = self._random.integers(0, 96, (SIDE, SIDE, 3), np.uint8)
            images[agent][top : top + half, left : left + half] += 128
        return images


class Looker(nn.Module):
    def __init__(self, input_shape, n_outputs, channels=8):
        super().__init__()
        height, width, colours = input_shape
        self.encoder = nn.Sequential(nn.Conv2d(colours, channels, 3, stride=3), nn.ReLU())
        self.head = nn.Linear(channels * (height // 3) * (width // 3), n_outputs)

    def forward(self, image):
        """`image` is `[batch, height, width, colours]`, between 0 and 1."""
        return self.head(self.encoder(image.movedim(-1, 1)).flatten(1))
