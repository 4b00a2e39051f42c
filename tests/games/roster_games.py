"""One game whose agents all stay to the end, in the APIs that have a place for each.

Its `form` has each agent's number of `actions`, the `length`, whether that is a time limit (`cut`),
whether there is `one_reward`, and the step from which actions are `masked`.
"""

import gymnasium
import numpy as np
from gymnasium import spaces


class Rules:
    def __init__(self, form):
        self.form, self.time, self.n_agents = form, 0, len(form["actions"])

    def get_obs(self):
        return tuple(np.float32([self.time, n]) for n in range(self.n_agents))

    def get_state(self):
        return np.float32([self.time] * 3)

    def allowed(self, agent):
        size = self.form["actions"][agent]
        return [self.time < self.form["masked"] or (self.time + agent + n) % 2 for n in range(size)]

    def advance(self, actions):
        assert all(self.allowed(n)[x] for n, x in enumerate(actions))
        self.time += 1
        total = float(sum((n + 1) * int(x) for n, x in enumerate(actions)))
        each = [total + 10 * n * (not self.form["one_reward"]) for n in range(self.n_agents)]
        over = self.time == self.form["length"]
        return each, over and not self.form["cut"], over and self.form["cut"]


class Tuples(Rules, gymnasium.Env):
    def __init__(self, form):
        super().__init__(form)
        self.observation_space = spaces.Tuple([spaces.Box(0, 99, (2,))] * self.n_agents)
        sizes = [*form["actions"][:-1], form["actions"][-1] - 1]  # as SMAClite's healers are short
        self.action_space = spaces.Tuple(map(spaces.Discrete, sizes))

    def get_avail_actions(self):
        """Padded to the longest, as SMAClite's are."""
        most = max(self.form["actions"])
        return [[*self.allowed(n), *[0] * most][:most] for n in range(self.n_agents)]

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.get_obs(), {}

    def step(self, actions):
        rewards, done, cut = self.advance(actions)
        if self.form["one_reward"]:
            return self.get_obs(), rewards[0], done, cut, {"battle_won": done}
        return self.get_obs(), rewards, [done] * self.n_agents, cut, {"paid": rewards}


if "roster/Tuples-v0" not in gymnasium.registry:  # this file is imported under two names
    gymnasium.register("roster/Tuples-v0", Tuples)


class Smac(Rules):
    """It says nothing of a time limit but its length."""

    def __init__(self, form, seed=None):
        assert seed is not None
        super().__init__(form)

    def get_env_info(self):
        limit = self.form["length"] + (not self.form["cut"])
        return {"n_agents": self.n_agents, "n_actions": self.most, "episode_limit": limit}

    @property
    def most(self):
        return max(self.form["actions"])

    def get_avail_agent_actions(self, agent):
        return [*self.allowed(agent), *[0] * self.most][: self.most]

    def reset(self):
        self.time = 0
        return list(self.get_obs()), self.get_state()

    def step(self, actions):
        rewards, done, cut = self.advance(actions)
        return rewards[0], done or cut, {"battle_won": done}


class OneInAProcess(Tuples):
    """All of a process's copies have one clock."""

    clock = [0]
    time = property(lambda self: self.clock[0], lambda self, x: self.clock.__setitem__(0, x))

    def advance(self, actions):
        return super().advance([self.allowed(n).index(1) for n in range(self.n_agents)])


class OnlyOne(Tuples):
    is_open = False

    def __init__(self, form):
        assert not OnlyOne.is_open, "the connection is already active"
        OnlyOne.is_open = True
        super().__init__(form)

    def close(self):
        OnlyOne.is_open = False


class Noisy(Tuples):
    """Its copies have only a generator in common: NumPy's, or one that nothing seeds."""

    unseeded = np.random.default_rng()

    def __init__(self, form, seeded):
        super().__init__(form)
        self.draw = np.random.random if seeded else self.unseeded.random

    def step(self, actions):
        seen, _, *rest = super().step(actions)
        return seen, float(self.draw() < 0.1), *rest
