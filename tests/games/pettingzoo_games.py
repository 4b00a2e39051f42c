"""Small games whose right answers are known."""

import os
import subprocess
import time
from pathlib import Path

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


def box(*shape, low=-1.0, high=1.0):
    return spaces.Box(low, high, shape, np.float32)


class Game(ParallelEnv):
    """A subclass says what agents see and earn, and when they leave."""

    metadata = {"name": "game"}
    possible_agents = ["agent_0", "agent_1"]
    sees, does = box(1), spaces.Discrete(2)
    length = 1

    def observation_space(self, agent):
        return self.sees

    def action_space(self, agent):
        return self.does

    def observe(self, agent):
        return np.ones(1, np.float32)

    def earn(self, agent, actions):
        return 1.0

    def leaves(self, agent):
        return self.time >= self.length

    def present(self):
        return [agent for agent in self.possible_agents if not self.leaves(agent)]

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.time = 0
        self.agents = self.present()
        return {agent: self.observe(agent) for agent in self.agents}, {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        rewards = {agent: self.earn(agent, actions) for agent in self.agents}
        self.time += 1
        left = {agent: self.leaves(agent) for agent in self.agents}
        self.agents = self.present()
        observations = {
            agent: self.observe(agent) for agent in dict.fromkeys([*left, *self.agents])
        }
        return observations, rewards, left, dict.fromkeys(left, False), {}


ACTIONS = {
    "box": box(2),
    "discrete": spaces.Discrete(3),
    "multi": spaces.MultiDiscrete([2, 3]),
    "dict": spaces.Dict({"move": box(3), "say": spaces.Discrete(4)}),
    "tuple": spaces.Tuple(
        [spaces.Discrete(2, start=5), box(1, low=0.0, high=4.0), spaces.MultiBinary(2)]
    ),
    "five": spaces.MultiDiscrete([4] * 5),
}


class Everything(Game):
    """An image, a set and a position, and any kind of action. One agent leaves, one joins."""

    possible_agents = ["agent_0", "agent_1", "agent_2"]
    sees = spaces.Dict(
        {"image": spaces.Box(0, 255, (4, 4, 3), np.uint8), "things": box(3, 2), "position": box(2)}
    )

    def __init__(self, actions="discrete", has_state=False):
        self.does, self._has_state = ACTIONS[actions], has_state

    def observe(self, agent):
        return {
            "image": self.random.integers(256, size=(4, 4, 3), dtype=np.uint8),
            "things": self.random.uniform(-1, 1, (3, 2)),
            "position": self.random.uniform(-1, 1, 2),
        }

    def earn(self, agent, actions):
        return self.random.normal()

    def leaves(self, agent):
        return self.time >= (2 if agent == "agent_1" else 4)

    def present(self):
        return [agent for agent in super().present() if self.time or agent != "agent_2"]

    def state(self):
        if not self._has_state:
            raise NotImplementedError
        return np.float32([self.time, 1])


class Cue(Game):
    """Two steps. Each agent earns up to 1 a step for acting out the cue that it sees."""

    length = 2

    def __init__(self, actions="discrete", remember=False):
        self.does = {"discrete": spaces.Discrete(2), "box": box(1)}[actions]
        self.sees, self._remember, self._cues = box(2), remember, {}

    def observe(self, agent):
        if self._remember and self.time:  # the second step goes by the first one's cue
            return np.float32([0, 1])
        self._cues[agent] = self.random.integers(2)
        return np.float32([2 * self._cues[agent] - 1, self.time > 0])

    def earn(self, agent, actions):
        if isinstance(self.does, spaces.Discrete):
            return float(actions[agent] == self._cues[agent])
        return 1 - abs(actions[agent][0] - (self._cues[agent] - 0.5))


class TwoStep(Game):
    """From the QMIX paper. The first agent picks a game that pays 7, or one that can pay 8."""

    length, sees = 2, box(3)

    def observe(self, agent):
        return self.state()

    def earn(self, agent, actions):
        first, second = actions["agent_0"], actions["agent_1"]
        if self.time == 0:
            self._picked = first
            return 0
        return [[0, 1], [1, 8]][first][second] if self._picked else 7

    def state(self):
        return np.eye(3, dtype=np.float32)[1 + self._picked if self.time else 0]


class Match(Game):
    def earn(self, agent, actions):
        return float(actions["agent_0"] == actions["agent_1"])


class Penalties(Game):
    """From the QTRAN paper. No mix that rises with each agent's value can give these payoffs."""

    does = spaces.Discrete(3)

    def earn(self, agent, actions):
        return [[8, -12, -12], [-12, 0, 0], [-12, 0, 0]][actions["agent_0"]][actions["agent_1"]]


class Count(Game):
    """Both see the step's number, from 1. They earn that, and the second earns ten times it."""

    length, sees = 4, box(1, low=0.0, high=9.0)

    def observe(self, agent):
        return np.float32([self.time + 1])

    def earn(self, agent, actions):
        return (self.time + 1) * (10 if agent == "agent_1" else 1)


class Narrow(Game):
    does = box(2, low=-0.1, high=0.1)


class Rich(Game):
    def earn(self, agent, actions):
        return 100.0


class Masked(Game):
    """Only the first of three actions is allowed."""

    length, does = 3, spaces.Discrete(3)
    sees = spaces.Dict({"observation": box(1), "action_mask": spaces.MultiBinary(3)})

    def observe(self, agent):
        return {"observation": np.ones(1), "action_mask": np.int8([1, 0, 0])}

    def earn(self, agent, actions):
        assert actions[agent] == 0
        return 1


class HalfMasked(Masked):
    """The second of three actions isn't allowed."""

    def observe(self, agent):
        return {"observation": np.ones(1), "action_mask": np.int8([1, 0, 1])}

    def earn(self, agent, actions):
        return actions[agent]


class Rivals(Game):
    """Each step, `early` earns 1 until it leaves at 2, `late` 1 until 5, and `loser` -1 until 2."""

    possible_agents = ["early_0", "late_0", "loser_0", "referee"]

    def earn(self, agent, actions):
        return -1 if agent == "loser_0" else 1

    def leaves(self, agent):
        return self.time >= (5 if agent == "late_0" else 2)


class Stumbling(Game):
    """An episode lasts from `least` to `most` steps."""

    def __init__(self, least, most):
        self.lengths = least, most + 1

    def leaves(self, agent):
        if self.time == 0 and agent == "agent_0":
            self.length = self.random.integers(*self.lengths)
        return super().leaves(agent)


class Brief(Game):
    """Episodes of length 0 or 1."""

    def reset(self, seed=None, options=None):
        self.length = 1 - self.length
        return super().reset(seed)


class Faulty(Game):
    length = 9

    def __init__(self, fault):
        self._fault = fault

    def observe(self, agent):
        return np.ones(2 if self._fault == "shape" else 1)

    def earn(self, agent, actions):
        if self._fault == "exit":
            os._exit(3)
        raise ZeroDivisionError("no reward")


class TakeTurns(AECEnv):
    """One move each. The second agent sees the first's move, and both earn 1 for the moves 1, 0."""

    metadata = {"name": "take_turns"}
    possible_agents = ["player_0", "player_1"]

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self._moves[0] if self._moves else 2

    def reset(self, seed=None, options=None):
        self.agents, self._moves = list(self.possible_agents), []
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}
        self.agent_selection = "player_0"

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self._moves.append(action)
        self.rewards = dict.fromkeys(self.agents, int(self._moves == [1, 0]))  # never accumulated
        self.terminations = dict.fromkeys(self.agents, len(self._moves) == 2)
        self.agent_selection = self.agents[len(self._moves) % 2]


class Differ(Game):
    """Two agents who see the same earn 1 for acting differently. Sharing a policy, at best 0.5."""

    def earn(self, agent, actions):
        return float(actions["agent_0"] != actions["agent_1"])


class Poisoned(Game):
    """At its `steps`, counted over all episodes, agent_1 gets `value` as its `what`."""

    length = 4

    def __init__(self, what=None, steps=(), value="nan"):
        self.what, self.steps, self.value, self.count = what, steps, float(value), 0

    def poisoned(self, agent, what):
        return (agent, what) == ("agent_1", self.what) and self.time and self.count in self.steps

    def observe(self, agent):
        usual = self.time + (agent == "agent_0")  # so agent_1 alone begins with a 0
        return np.float32([self.value if self.poisoned(agent, "observation") else usual])

    def earn(self, agent, actions):
        return self.value if self.poisoned(agent, "reward") else float(actions[agent])

    def step(self, actions):
        self.count += 1
        return super().step(actions)


class Troubled(Poisoned):
    def __init__(self, raises_at=None, hangs_on=None, child=False, sees_from=None):
        super().__init__()
        self.raises_at, self.hangs_on, self.sees_from = raises_at, hangs_on, sees_from
        self.child = subprocess.Popen(["sleep", "600"]) if child else None

    def observe(self, agent):
        wrong = self.sees_from is not None and self.count >= self.sees_from
        return np.zeros(3, np.float32) if wrong else super().observe(agent)

    def step(self, actions):
        if self.count == self.raises_at:
            raise RuntimeError("the simulator broke")
        self.wait_at_the_gate()
        return super().step(actions)

    def wait_at_the_gate(self):
        past_the_trial = self.count >= 8
        while past_the_trial and self.hangs_on and Path(self.hangs_on).exists():
            time.sleep(0.05)


class Reporting(Game):
    """Agent 0 leaves after two steps, having won, and agent 1 after four, having lost."""

    def __init__(self, more_keys=0):
        self.more = {f"key_{number}": number for number in range(more_keys)}

    def leaves(self, agent):
        return self.time >= (2 if agent == "agent_0" else 4)

    def step(self, actions):
        *results, _ = super().step(actions)
        unmeasured = {"sky": "clear", "map": np.zeros((2, 2)), "nothing": None, "odd": np.nan}
        infos = {agent: {"clock": self.time} | unmeasured | self.more for agent in actions}
        for agent in filter(self.leaves, actions):
            infos[agent] |= {"won": np.bool_(agent == "agent_0"), "fuel": {"left/%": np.ones(1)}}
        return *results, infos


class Peaked(Game):
    """An episode takes four steps. The third that a copy plays pays best."""

    length = 4

    def __init__(self, toll=0):
        self.toll, self.steps = toll, 0

    def earn(self, agent, actions):
        return -abs(self.steps // 4 - 2) - self.toll

    def step(self, actions):
        results = super().step(actions)
        self.steps += 1
        return results


class Brittle(Peaked):
    """It raises in its ninth episode, for as long as a file is there."""

    def __init__(self, fault):
        super().__init__()
        self.fault = Path(fault)

    def step(self, actions):
        if self.steps == 8 * self.length and self.fault.exists():
            raise ValueError("worn out")
        return super().step(actions)


class Squad(Game):
    """Agent 0 drops out after a step. Agent 1 reaches its goal after three, and wins for both.

    They find gold in every tenth episode from the second, and only then say so, and how much.
    """

    episode = 0

    def leaves(self, agent):
        return self.time >= (1 if agent == "agent_0" else 3)

    def step(self, actions):
        *results, _ = super().step(actions)
        info = dict.fromkeys(["won", "reached_goal"], over := not self.agents)
        if over and self.episode % 10 == 1:
            info |= {"gold": np.True_, "ounces": 1, "loot": {"win": 1}}
        self.episode += over
        return *results, dict.fromkeys(actions, info)


class Halves(Game):
    """Four agents that see the same. All earn 1 if the first two act alike, and unlike the rest."""

    possible_agents = [f"agent_{number}" for number in range(4)]

    def earn(self, agent, actions):
        return float([actions[x] for x in self.possible_agents] in ([0, 0, 1, 1], [1, 1, 0, 0]))


class Eight(Game):
    """Eight agents who all see the same, and have eight actions."""

    possible_agents = [f"agent_{n}" for n in range(8)]
    does = spaces.Discrete(8)

    def company(self, agent, actions):
        return list(actions.values()).count(actions[agent])


class Specialise(Eight):
    """Those who take the same action share its reward."""

    def earn(self, agent, actions):
        return 1 / self.company(agent, actions)


class Synchronise(Eight):
    """Each earns 1 if all take the same action, and far less for any other majority."""

    def earn(self, agent, actions):
        return 1 / (9 - self.company(agent, actions))


class HiddenRoles(Game):
    """All see a cue. The odd agents are paid to follow it, and the even ones to go against it."""

    def __init__(self, roles=2, n_agents=4):
        self.possible_agents = [f"agent_{n}" for n in range(n_agents)]
        self._roles, self._cues = roles, {}

    def observe(self, agent):
        self._cues[agent] = self.random.integers(2)
        return np.float32([2 * self._cues[agent] - 1])

    def earn(self, agent, actions):
        if not self._roles:
            return self.random.normal()
        return float(actions[agent] == self._cues[agent] ^ int(agent[-1]) % self._roles)


class Duel(Game):
    """The higher number wins."""

    does = spaces.Discrete(3)

    def earn(self, agent, actions):
        return float(np.sign(2 * actions[agent] - sum(actions.values())))


def highest(observation, action_mask, agent):
    assert (observation.tolist(), agent) == ([1.0], "agent_1")
    return len(action_mask) - 1


def out_of_range(observation):
    return 7


class Wages(Game):
    def __init__(self, wage=1.0, length=1):
        self._wage, self.length = wage, length

    def earn(self, agent, actions):
        return self._wage
