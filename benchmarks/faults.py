"""A small task with two groups, and 15 faults that a user could bring to it. Only red gets them."""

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


HOMING = [
    "tuned=false",
    "algorithm=ippo",
    "task=pettingzoo/custom",
    f"task.env={__file__}:Homing",
    "model.num_cells=[32,32]",
    "critic_model.num_cells=[32,32]",
    "experiment.lr=3e-3",
    "experiment.gamma=0.7",
    "experiment.on_policy_collected_frames_per_batch=512",
    "experiment.on_policy_n_envs_per_worker=16",
    "experiment.on_policy_minibatch_size=64",
    "experiment.off_policy_collected_frames_per_batch=512",
    "experiment.off_policy_n_envs_per_worker=16",
    "experiment.off_policy_n_optimizer_steps=60",
    "experiment.evaluation=false",
]
RELU = "torch.nn.ReLU"
RED_CNN = [
    "task.kwargs.fault=pixels",
    "groups.red.model=cnn",
    "groups.red.model.cnn_num_cells=[8,8]",
    "groups.red.model.cnn_strides=[2,1]",
    "groups.red.critic_model=cnn",
    "groups.red.critic_model.cnn_num_cells=[2]",
    "groups.red.critic_model.cnn_strides=3",
]

# By the rule that should name it.
FAULTS = {
    "cut_off": [f"groups.red.model={__file__}:Detached"],
    "not_optimized": [f"groups.red.model={__file__}:InAPlainList"],
    "saturated": [*RED_CNN, "groups.red.model.guard_encoder=false", "groups.red.lr=0.02"],
    "dead_units": [
        *RED_CNN,
        "groups.red.model.cnn_num_cells=[16]",
        "groups.red.model.cnn_strides=2",
        f"groups.red.model.cnn_activation_class={RELU}",
        "groups.red.model.guard_encoder=false",
        "groups.red.lr=0.01",
        "experiment.on_policy_output_init_scale=1",  # small first outputs spare the ReLUs
    ],
    "still_weights": ["groups.red.lr=3e-9"],
    "log_probs": [f"groups.red.model={__file__}:WithDropout"],
    "large_steps": ["groups.red.lr=0.3"],
    "entropy_collapse": [
        "task.kwargs.fault=lottery",
        "groups.red.lr=0.1",
        "groups.red.algorithm.clip_epsilon=5",
    ],
    "blind_critic": ["task.kwargs.fault=blind"],
    "runaway_q": [
        "task.kwargs.continuous=true",
        "groups.red.algorithm=maddpg",
        "groups.red.algorithm.delay_value=false",
        f"groups.red.critic_model.activation_class={RELU}",
        "groups.red.lr=0.3",
        "experiment.gamma=0.9",
    ],
    "constant_reward": ["task.kwargs.fault=unpaid"],
    "no_episodes": ["task.kwargs.fault=endless", "experiment.on_policy_n_envs_per_worker=1"],
    "unscaled_input": ["task.kwargs.fault=millimetres"],
    "agent_behind": ["task.kwargs.fault=stuck"],
    "memory_growth": ["task.kwargs.fault=leak"],
}
