import numpy as np
from gymnasium import spaces


class Countdown:
    """Each agent that acts earns `prize`. Agent 1 leaves after a step; time is up after 3."""

    def __init__(self, config=None):
        self._prize, self._alternate = config["prize"], config.get("alternate")
        self.agents = self.possible_agents = [0, 1]
        self.observation_space = spaces.Box(0, 3, (1,))
        self.action_spaces = dict.fromkeys(self.agents, spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        self._time = 0
        return self._observe([0] if self._alternate else [0, 1]), {}

    def step(self, actions):
        self._time += 1
        rewards = dict.fromkeys(actions, self._prize)
        terminated = {"__all__": False, 1: 1 in actions}
        truncated = {"__all__": self._time == 3}
        to_act = [1] if self._alternate and self._time == 1 else [0]
        infos = {"__common__": {"clock": self._time}, 0: {"first": True}}
        return self._observe(to_act), rewards, terminated, truncated, infos

    def _observe(self, agents):
        return {agent: np.float32([self._time]) for agent in agents}
