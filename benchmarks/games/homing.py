"""A small task with two groups, and faults that a user could bring to it. Only red gets them."""

import numpy as np
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from torch import nn

MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]], np.float32)
SIDE = 24


class Homing(ParallelEnv):
    """Each agent starts somewhere in a square, and has 8 steps to come near its middle."""

    metadata = {"name": "homing"}
    possible_agents = ["red_0", "red_1", "red_2", "blue_0", "blue_1"]

    def __init__(self, fault=None, continuous=False):
        self.fault, self.continuous, self.hoard = fault, continuous, []

    def has(self, agent, fault):
        return self.fault == fault and agent.startswith("red")

    def observation_space(self, agent):
        if self.has(agent, "pixels"):
            return spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
        return spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def action_space(self, agent):
        return spaces.Box(-1, 1, (2,), np.float32) if self.continuous else spaces.Discrete(4)

    def observe(self, agent):
        position = self.positions[agent]
        if self.has(agent, "pixels"):
            image = np.full((SIDE, SIDE, 3), 160, np.uint8)
            row, column = ((position + 1) / 2 * (SIDE - 1)).astype(int)
            image[row, :, 0] = image[:, column, 1] = 255
            return image
        if self.has(agent, "blind"):
            return self.random.uniform(-1, 1, 2).astype(np.float32)
        return position * (1000 if self.has(agent, "millimetres") else 1)

    def earn(self, agent):
        if self.has(agent, "unpaid"):
            return 0.0
        if self.has(agent, "lottery"):
            return self.random.normal()
        return -float(np.abs(self.positions[agent]).sum())

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        starts = self.random.uniform(-1, 1, (len(self.agents), 2)).astype(np.float32)
        self.positions = dict(zip(self.agents, starts, strict=True))
        return {agent: self.observe(agent) for agent in self.agents}, {}

    def step(self, actions):
        for agent, action in actions.items():
            if not (self.fault == "stuck" and agent == "red_2"):
                move = action if self.continuous else MOVES[action]
                self.positions[agent] = np.clip(self.positions[agent] + move / 4, -1, 1)
        if self.fault == "leak":
            self.hoard.append(np.ones(4000))
        self.time += 1
        agents, over = self.agents, self.time >= 8 and self.fault != "endless"
        self.agents = [] if over else agents
        return (
            {agent: self.observe(agent) for agent in agents},
            {agent: self.earn(agent) for agent in agents},
            dict.fromkeys(agents, False),
            dict.fromkeys(agents, over),
            {},
        )


class TwoLayers(nn.Module):
    def __init__(self, input_shape, n_outputs):
        super().__init__()
        self.encoder, self.head = nn.Linear(input_shape[0], 32), nn.Linear(32, n_outputs)


class Detached(TwoLayers):
    def forward(self, observation):
        return self.head(self.encoder(observation).tanh().detach())


class InAPlainList(TwoLayers):
    def __init__(self, input_shape, n_outputs):
        super().__init__(input_shape, n_outputs)
        self.middle = [nn.Linear(32, 32)]

    def forward(self, observation):
        return self.head(self.middle[0](self.encoder(observation).tanh()).tanh())


class WithDropout(TwoLayers):
    def forward(self, observation):
        hidden = torch.dropout(self.encoder(observation).tanh(), 0.5, self.training)
        return self.head(hidden)
