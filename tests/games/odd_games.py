"""Envs in the forms that other people write them, and with the mistakes that they make."""

import multiprocessing
import os
import sys
import threading
from contextlib import suppress

import gym
import numpy as np
import psutil
from gymnasium import spaces
from pettingzoo import AECEnv

from tests.games.pettingzoo_games import Game, box


class Wages(Game):
    """Five steps. Agent n earns n a step."""

    possible_agents = [f"agent_{number}" for number in range(4)]
    length = 5

    def earn(self, agent, actions):
        return float(agent[-1])


class Shuffled(Wages):
    """Each copy lists its agents in another order, as a set does from process to process."""

    def __init__(self):
        self.possible_agents = sorted(Wages.possible_agents, key=lambda _: os.urandom(4))


class ByPosition(Wages):
    possible_agents = ["red_0", "blue_0", "red_1", "blue_1"]

    def earn(self, agent, actions):
        return float(list(actions) == self.possible_agents)


class StateIsData(Wages):
    def reset(self, seed=None, options=None):
        self.state = {"score": 0}
        return super().reset(seed, options)


class MaskBesideIt(Wages):
    does = spaces.Discrete(3)

    def observe(self, agent):
        return {"observation": super().observe(agent), "action_mask": np.int8([1, 0, 1])}

    def earn(self, agent, actions):
        return float(actions[agent] != 1)


class Pinned(Wages):
    does = spaces.Box(np.float32([-1, 0.5]), np.float32([1, 0.5]))


class WholeNumbers(Wages):
    does = spaces.Tuple([spaces.Box(-1, 2, (2,), np.int64), spaces.Box(0, 999, (), np.int32)])


class Unequal(Game):
    """Agent n sees n + 1 numbers. It earns 1 for the last of its n + 2 actions."""

    possible_agents = ["agent_0", "agent_1", "agent_2"]

    def __init__(self, continuous=False):
        self.continuous = continuous

    def observation_space(self, agent):
        return box(int(agent[-1]) + 1)

    def action_space(self, agent):
        return box(int(agent[-1]) + 1) if self.continuous else spaces.Discrete(int(agent[-1]) + 2)

    def observe(self, agent):
        return np.ones(int(agent[-1]) + 1, np.float32)

    def earn(self, agent, actions):
        return np.mean(actions[agent]) if self.continuous else actions[agent] == int(agent[-1]) + 1


class Unalike(Wages):
    def action_space(self, agent):
        return box(1) if agent == "agent_3" else spaces.Discrete(2)


class Panorama(Wages):
    def state(self):
        return np.zeros((64, 64, 3), np.uint8)


class Foreman(Wages):
    """It starts a process, and never ends it."""

    def __init__(self):
        self.child = multiprocessing.get_context("fork").Process(target=select_for_ever)
        self.child.start()


def select_for_ever():
    os.read(os.pipe()[0], 1)


class Wrong(Wages):
    def __init__(self, fault):
        self.fault = fault
        self.sees = {
            "range": spaces.MultiDiscrete([5, 5]),
            "negative": spaces.Discrete(3),
            "entry": spaces.Dict(near=box(1), far=box(1)),
            "text": spaces.Text(9),
            "gym": gym.spaces.Discrete(2),
        }.get(fault, self.sees)

    def observe(self, agent):
        return {
            "range": [self.time, 1],
            "negative": -1,
            "entry": {"near": np.ones(1)},
            "unseen": None if self.time == 2 else np.ones(1),
            "words": "sunny",
            "bounds": np.float32([7]),
        }.get(self.fault, np.ones(1))

    def step(self, actions):
        if self.fault == "quits":
            sys.exit(4)
        seen, rewards, *rest = super().step(actions)
        rewards = {
            "stranger": {"player_0": 1.0},
            "vector": dict.fromkeys(rewards, np.ones(2)),
            "none": dict.fromkeys(rewards),
            "team": 1.0,
        }.get(self.fault, rewards)
        return (seen, rewards, *(rest[1:] if self.fault == "four" else rest))


class OldReset(Wages):
    def reset(self):
        return super().reset()[0]


class LatePay(AECEnv):
    """Each moves once, sees nothing of it, and at the end earns 1 if it chose `good`."""

    metadata = {"name": "late_pay"}
    possible_agents = ["first_0", "second_0"]

    def __init__(self, good=1, shy=False):
        self.good, self.shy = good, shy

    def observation_space(self, agent):
        return box(1)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        if self.shy and agent == "second_0":
            self.chosen["first_0"]  # which isn't there before its turn
        return np.ones(1, np.float32)

    def reset(self, seed=None, options=None):
        self.agents, self.chosen = list(self.possible_agents), {}
        self.agent_selection = "first_0"
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict(self.rewards)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations, self.infos = dict(self.terminations), {x: {} for x in self.agents}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self.chosen[self.agent_selection] = action
        if len(self.chosen) == 2:
            self.rewards = {agent: int(x == self.good) for agent, x in self.chosen.items()}
            self.terminations = dict.fromkeys(self.agents, True)
        self.agent_selection = self.possible_agents[len(self.chosen) % 2]
        self._accumulate_rewards()


class Punctuated(Game):
    possible_agents = ["x.y_0", "red/0", "red/1", "red/2"]


class Daemon(Game):
    """It forks a process that outlives the learner, for as long as the test's own does."""

    def __init__(self):
        if os.fork() == 0:
            os.setsid()
            with suppress(psutil.Error):
                psutil.Process(int(os.environ["WATCHED_PID"])).wait(timeout=120)
            os._exit(0)


class Stuck(Game):
    def step(self, actions):
        threading.Event().wait()
