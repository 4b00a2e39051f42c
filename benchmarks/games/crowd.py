"""An env that does no work, with any number of agents, groups and keys in `info`."""

from gymnasium import spaces
from numpy import float32, full
from pettingzoo import ParallelEnv


class Crowd(ParallelEnv):
    def __init__(self, n_agents=2, n_groups=1, n_keys=0):
        self.possible_agents = [f"team{n % n_groups}_{n}" for n in range(n_agents)]
        self.info = {f"key{n}": float(n) for n in range(n_keys)}
        self.sees, self.does = spaces.Box(0, 2, (8,), float32), spaces.Discrete(3)

    def observation_space(self, agent):
        return self.sees

    def action_space(self, agent):
        return self.does

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return {agent: full(8, 1, float32) for agent in self.agents}, {}

    def step(self, actions):
        seen = {agent: full(8, action, float32) for agent, action in actions.items()}
        no, infos = dict.fromkeys(actions, False), dict.fromkeys(actions, self.info)
        return seen, {agent: float(action) for agent, action in actions.items()}, no, no, infos
