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


class Rescue(Countdown):
    """A flag that belongs to no agent comes true at the end, after agent 1 has left."""

    def step(self, actions):
        *results, _ = super().step(actions)
        return *results, {"__common__": {"rescued": self._time == 3}}


class Knockout:
    """They take turns. The first is out on move 4, and the other earns 10 on move 10."""

    possible_agents = ["bot_0", "bot_1"]
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self._moves = 0
        return {"bot_0": np.zeros(1)}, {}

    def step(self, actions):
        self._moves += 1
        agent, over = "bot_0" if self._moves in (2, 4) else "bot_1", self._moves == 10
        done = {agent: self._moves in (4, 10), "__all__": over}
        return {agent: np.zeros(1)}, {"bot_1": 10 * over}, done, {}, {}


class Getters:
    """Spaces come from methods, and the config by position. Each earns its copy's number."""

    possible_agents = ["bot_0", "bot_1"]
    observation_space = action_space = observation_spaces = action_spaces = None

    def __init__(self, options):
        self._length, self._wage = options.get("length", 4), options.vector_index

    def get_observation_space(self, agent_id):
        return spaces.Discrete(2)

    get_action_space = get_observation_space

    def reset(self, *, seed=None, options=None):
        self._time = 0
        return dict.fromkeys(self.possible_agents, 0), {}

    def step(self, actions):
        self._time += 1
        over = {"__all__": self._time == self._length}
        return dict.fromkeys(actions, 1), dict.fromkeys(actions, self._wage), over, {}, {}
