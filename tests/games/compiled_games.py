"""VMAS scenarios with the habits that a trace could get wrong."""

import itertools
import random

import numpy as np
import torch
from vmas.simulator.core import Agent, World
from vmas.simulator.scenario import BaseScenario

WAGE = 1.0
CALLS = 0


class Walk(BaseScenario):
    """Each agent earns how far right it is. An episode ends once the first is past `finish`."""

    def make_world(self, batch_dim, device, finish=100.0):
        self.finish, world = finish, World(batch_dim, device)
        for number in range(2):
            world.add_agent(Agent(f"agent_{number}", collide=False))
        self.prepare(batch_dim, device)
        return world

    def prepare(self, batch_dim, device):
        pass

    def reset_world_at(self, env_index=None):
        for agent in self.world.agents:
            shape = (self.world.batch_dim if env_index is None else 1, 2)
            agent.set_pos(torch.rand(shape, device=self.world.device) * 0.1, batch_index=env_index)

    def observation(self, agent):
        return torch.cat([agent.state.pos, agent.state.vel], -1)

    def reward(self, agent):
        return agent.state.pos[:, 0] * WAGE + self.bonus(agent)

    def bonus(self, agent):
        return 0

    def info(self, agent):
        return {"height": agent.state.pos[:, 1], "ahead": agent.state.pos[:, 0] > 0.05}

    def done(self):
        return self.world.agents[0].state.pos[:, 0] > self.finish


class Veteran(Walk):
    """An env counts its steps over all episodes, and its episodes."""

    def prepare(self, batch_dim, device):
        self.age = torch.zeros(batch_dim, dtype=torch.long, device=device)

    def post_step(self):
        self.age += 1

    def info(self, agent):
        return {"age": self.age}


class Curriculum(Walk):
    """Each episode begins further left than the one before."""

    def prepare(self, batch_dim, device):
        self.level = torch.zeros(batch_dim, device=device)

    def reset_world_at(self, env_index=None):
        super().reset_world_at(env_index)
        self.level[slice(None) if env_index is None else env_index] += 1

    def info(self, agent):
        return {"level": self.level}


class Noisy(Walk):
    def bonus(self, agent):
        return torch.randn(self.world.batch_dim) + torch.empty(self.world.batch_dim).uniform_(2, 3)

    def observation(self, agent):
        return super().observation(agent) + torch.rand_like(agent.state.rot)


class Lottery(Walk):
    def bonus(self, agent):
        if (won := torch.rand(self.world.batch_dim) < 0.0005).any():
            return 100 * won
        return 0


class Cliff(Walk):
    """Python pays for something that no check reaches."""

    falls = 0

    def bonus(self, agent):
        if (fell := agent.state.pos[:, 0] > 3).any():
            self.falls += 1
            return -fell.float() * self.falls
        return 0


class Attribute(Walk):
    time = 0

    def bonus(self, agent):
        self.time += 1  # here
        return float(self.time > 10_000)


class Global(Walk):
    def bonus(self, agent):
        global CALLS
        CALLS += 1  # here
        return float(CALLS > 10**9)


class OnTheClass(Walk):
    seen = [0]

    def bonus(self, agent):
        OnTheClass.seen[0] += 1  # here
        return 0


class Counter(Walk):
    def prepare(self, batch_dim, device):
        self.clock = itertools.count()

    def bonus(self, agent):
        return float(next(self.clock) > 10_000)  # here


class Closure(Walk):
    def prepare(self, batch_dim, device):
        time = 0

        def tick():
            nonlocal time
            time += 1  # here

        self.post_step = tick


class Generator(Walk):
    def prepare(self, batch_dim, device):
        self.chance = np.random.default_rng(0)

    def bonus(self, agent):
        return float(self.chance.random() < 1e-9)  # here


class PythonsRandom(Walk):
    def bonus(self, agent):
        return float(random.random() < 1e-9)  # here


class Relative(Walk):
    def bonus(self, agent):
        return -1e-9 * agent.state.pos[:, 0].mean()  # here


class Numpy(Walk):
    def bonus(self, agent):
        return torch.as_tensor(np.maximum(agent.state.pos[:, 0].numpy(), 50))  # here


class Loop(Walk):
    def bonus(self, agent):
        return torch.tensor([float(bool(x > 50)) for x in agent.state.pos[:, 0]])  # here


class Branch(Walk):
    def bonus(self, agent):
        return 1 if (agent.state.vel[:, 0] > 0).any() else 2  # here


class Census(Walk):
    def bonus(self, agent):
        return len(agent.state.pos[agent.state.pos[:, 0] > 50])  # here


class Crowded(Walk):
    def bonus(self, agent):
        return 1 / self.world.batch_dim
