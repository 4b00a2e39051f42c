"""Games whose returns depend on every action, and whose episodes depend on no seed."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from tests.games.pettingzoo_games import ACTIONS, Game, box


def worth(space, action):
    assert space.contains(action)
    flat = spaces.flatten(space, action)
    return float(flat @ np.sqrt(1 + np.arange(len(flat))))


class Motley(Game):
    """Unequal agents with nested spaces and masks. The second leaves, and the third comes late."""

    possible_agents = ["agent_0", "agent_1", "agent_2"]

    def __init__(self, actions="discrete"):
        self._does = ACTIONS[actions]

    def observation_space(self, agent):
        parts = spaces.Tuple(
            [spaces.Discrete(7, start=-1), box(1 + int(agent[-1]), low=-9, high=9)]
        )
        return spaces.Dict({"parts": parts, "image": spaces.Box(0, 255, (2, 2), np.uint8)})

    def action_space(self, agent):
        is_plain = isinstance(self._does, spaces.Discrete)
        return spaces.Discrete(3 + int(agent[-1]), start=2) if is_plain else self._does

    def reset(self, seed=None, options=None):
        self._last = 0.0
        return super().reset(seed)

    def observe(self, agent):
        n = int(agent[-1])
        waves = 3 * np.sin(self._last + np.arange(1 + n) + n, dtype=np.float32)
        seen = {"parts": (self.time - 1, waves), "image": np.full((2, 2), 40 * self.time, np.uint8)}
        if isinstance(self._does, spaces.Discrete):
            seen["action_mask"] = (np.arange(3 + n) != self.time % 3).astype(np.int8)
        return seen

    def earn(self, agent, actions):
        assert not isinstance(self._does, spaces.Discrete) or actions[agent] - 2 != self.time % 3
        self._last = worth(self.action_space(agent), actions[agent])
        return self._last * (1 + self.time)

    def leaves(self, agent):
        return self.time >= (3 if agent == "agent_1" else 6)

    def present(self):
        return [agent for agent in super().present() if self.time > 1 or agent != "agent_2"]


class Relay:
    """In RLlib's style, with numbers for names. The second agent skips every other step."""

    possible_agents = [0, 1]
    observation_space, action_space = box(1), ACTIONS["dict"]

    def reset(self, *, seed=None, options=None):
        self._time = 0
        return {0: np.float32([0.5]), 1: np.float32([-0.5])}, {}

    def step(self, actions):
        assert len(actions) == 2 - self._time % 2
        self._time += 1
        rewards = {agent: worth(self.action_space, x) for agent, x in actions.items()}
        seen = {x: np.sin([rewards[0] + x]) for x in self.possible_agents[: 2 - self._time % 2]}
        return seen, rewards, {"__all__": self._time == 6}, {}, {}


class Alternate(AECEnv):
    """Six moves in turn. Both see the last one."""

    metadata = {"name": "alternate"}
    possible_agents = ["player_0", "player_1"]

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return ACTIONS["dict"]

    def observe(self, agent):
        return self._time % 3

    def reset(self, seed=None, options=None):
        self.agents, self._time, self.agent_selection = list(self.possible_agents), 0, "player_0"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self._time += 1
        self.rewards = dict.fromkeys(self.agents, 0)
        self.rewards[self.agent_selection] = worth(ACTIONS["dict"], action)
        self._cumulative_rewards[self.agent_selection] = 0
        self._accumulate_rewards()
        self.terminations = dict.fromkeys(self.agents, self._time == 6)
        self.agent_selection = self.agents[self._time % 2]
