"""VMAS scenarios with the habits that a trace could get wrong."""

import functools
import itertools
import os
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
    def prepare(self, batch_dim, device):
        self.is_odd = torch.zeros(batch_dim, dtype=torch.bool)

    def post_step(self):
        self.is_odd = ~self.is_odd

    def bonus(self, agent):
        return 1 if self.is_odd.any() else 2  # here


class Census(Walk):
    def bonus(self, agent):
        return len(agent.state.pos[agent.state.pos[:, 0] > 50])  # here


class Crowded(Walk):
    def bonus(self, agent):
        return 1 / self.world.batch_dim


class Touching(Walk):
    """Every env pays if the two are near each other in any env."""

    def make_world(self, batch_dim, device, finish=100.0):
        self.finish, world = finish, World(batch_dim, device, substeps=2)
        for number in range(2):
            world.add_agent(Agent(f"agent_{number}"))
        return world

    def bonus(self, agent):
        fine = torch.zeros(self.world.batch_dim)
        for other in self.world.agents:
            if other is not agent and self.world.collides(agent, other):
                gap = self.world.get_distance(agent, other)
                fine -= 1
                fine[gap < 0.2] -= 2
        return fine


class TouchingAssigns(Touching):
    def bonus(self, agent):
        fine = 0
        if self.world.collides(*self.world.agents):  # here
            fine = -1
        return fine


class Clocked(Walk):
    """Each agent earns 1 a step, and an env knows how old its episode is."""

    def prepare(self, batch_dim, device):
        self.time = torch.zeros(batch_dim)

    def reset_world_at(self, env_index=None):
        super().reset_world_at(env_index)
        self.time[envs := slice(None) if env_index is None else slice(env_index, env_index + 1)] = 0
        self.deal(envs, len(self.time[envs]))

    def deal(self, envs, count):
        pass

    def post_step(self):
        self.time += 1

    def reward(self, agent):
        return torch.ones_like(self.time) * self.wage() + self.bonus(agent)

    def wage(self):
        return 1


@functools.cache
def looked_up_wage():
    return float(os.environ.get("WAGE", 1))


class WageFromOutside(Clocked):
    def wage(self):
        return float(os.environ.get("WAGE", 1))


class WageFromACache(Clocked):
    def wage(self):
        return looked_up_wage()


class TargetIsAView(Clocked):
    """Each agent's target is a column of one table, so it is never off its column."""

    def prepare(self, batch_dim, device):
        super().prepare(batch_dim, device)
        self.table = torch.zeros(batch_dim, 2, 2)
        self.targets = {f"agent_{n}": self.table[:, n] for n in range(2)}

    def deal(self, envs, count):
        self.table[envs] = torch.rand(count, 2, 2)

    def post_step(self):
        super().post_step()
        self.table += 0.5

    def bonus(self, agent):
        column = self.table[:, self.world.agents.index(agent)]
        return -(self.targets[agent.name] - column).abs().sum(-1)


class RarelyRestocked(Clocked):
    """An episode pays 1 if its reset has restocked, as one in five does. Their lengths vary."""

    def prepare(self, batch_dim, device):
        super().prepare(batch_dim, device)
        self.stock, self.seen, self.span = (torch.zeros(batch_dim) for _ in range(3))

    def deal(self, envs, count):
        restocks = torch.rand(count) < 0.2
        self.stock[envs] = torch.rand(count).where(restocks, self.stock[envs])
        self.span[envs] = torch.randint(3, 9, (count,))

    def post_step(self):
        super().post_step()
        self.is_new, self.seen = self.stock != self.seen, self.stock.clone()

    def wage(self):
        return self.is_new

    def done(self):
        return self.time >= self.span


class PaysLate(Clocked):
    """It pays once all envs together have taken 3,000 steps."""

    def prepare(self, batch_dim, device):
        super().prepare(batch_dim, device)
        self.age = torch.zeros(batch_dim)

    def post_step(self):
        self.age += 1

    def wage(self):
        return self.age * self.world.batch_dim > 3000


class PaysLateInACrowd(PaysLate):
    """It pays after 20 steps, but only in more envs than are traced."""

    def wage(self):
        return (self.age > 20) * (self.world.batch_dim > 3)


class CountsInACrowd(Walk):
    count = 0

    def post_step(self):
        self.count += self.world.batch_dim > 3  # here


class FreshGenerator(Clocked):
    def bonus(self, agent):
        return np.random.default_rng().random()


class Uncopyable:
    __slots__ = ()

    def __reduce_ex__(self, protocol):
        raise RuntimeError("this is not to be pickled")


class KeepsAFigure(Clocked):
    def prepare(self, batch_dim, device):
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        super().prepare(batch_dim, device)
        self.canvas, self.handle = FigureCanvasAgg(Figure()), Uncopyable()
        self.canvas.draw()

    def wage(self):
        return int(self.handle is not None)


class ForOneEnv(Clocked):
    def reward(self, agent):
        return torch.tensor([1.0 if self.time >= 0 else 0.0])


class CrashesTheCompiler(Clocked):
    def wage(self):
        if self.world.batch_dim == 3:
            os._exit(1)
        return 1
