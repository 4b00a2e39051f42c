"""A user's env and callback, for the soak."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Chase(ParallelEnv):
    """A PettingZoo env can't be saved. This one draws nothing, and ends with each iteration."""

    possible_agents = ("adversary_0", "adversary_1", "agent_0")

    def observation_space(self, agent):
        return spaces.Box(-5, 5, (4,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.places, self.time = list(self.possible_agents), np.float32([-1, 1, 0]), 0
        return self.seen(), {}

    def step(self, actions):
        self.places += [actions[agent] - 1 for agent in self.agents]
        self.time += 1
        gap = float(np.abs(self.places[:2] - self.places[2]).min())
        rewards = dict(zip(self.agents, [-gap, -gap, gap], strict=True))
        seen, over = self.seen(), dict.fromkeys(self.agents, self.time == 4)
        self.agents = [agent for agent in self.agents if not over[agent]]
        return seen, rewards, over, dict.fromkeys(over, False), {}

    def seen(self):
        return {agent: np.float32([*self.places, n]) for n, agent in enumerate(self.agents)}


class Decay:
    """Its count is its own, so a count that a kill lost or doubled would show in the history."""

    def __init__(self):
        self.count = 0

    def on_iteration_end(self, run):
        self.count += 1
        run.log("count", self.count)
        if self.count % 7 == 0:
            run.set(f"experiment.lr={0.01 / self.count:.6f}")

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]
