"""A VMAS scenario that is put together from habits, each of which adds to its reward."""

import os
from collections import deque

import torch
from vmas.simulator.core import Agent, Landmark, World
from vmas.simulator.scenario import BaseScenario
from vmas.simulator.utils import ScenarioUtils

TALLIES = {}


class Habit:
    def __init__(self, world):
        self.world, self.agent, self.n = world, world.agents[0], world.batch_dim
        self.begin()

    def begin(self):
        pass

    def reset(self, envs, count):
        pass

    def before(self):
        pass

    def earned(self):
        return torch.zeros(self.n)


class View(Habit):
    def begin(self):
        self.table = torch.zeros(self.n, 2, 2)
        self.column = self.table[:, 1]

    def reset(self, envs, count):
        self.table[envs] = torch.rand(count, 2, 2)

    def earned(self):
        self.column += 0.25
        return self.table.sum((1, 2))


class ViewMadeInAStep(Habit):
    def reset(self, envs, count):
        if envs == slice(None):
            self.table = torch.rand(count, 3)
        self.table[envs] = torch.rand(count, 3)
        self.last = getattr(self, "last", self.table[:, 0])

    def earned(self):
        earlier, self.last = self.last.clone(), self.table[:, 2]
        return earlier


class AliasOfThePosition(Habit):
    def reset(self, envs, count):
        self.start = self.agent.state.pos

    def earned(self):
        return (self.agent.state.pos - self.start).norm(dim=-1)


class AliasThatIsPushed(Habit):
    def begin(self):
        self.previous = self.agent.state.pos

    def before(self):
        self.agent.state.pos[:, 0] += 0.01

    def earned(self):
        moved, self.previous = self.agent.state.pos - self.previous, self.agent.state.pos
        return moved[:, 0]


class TwoNamesThatAResetClears(Habit):
    def begin(self):
        self.one, self.other = torch.zeros(self.n), torch.zeros(self.n)

    def reset(self, envs, count):
        self.one[envs] = 0

    def earned(self):
        self.one = self.other = self.other + 1
        return self.one


class Delay(Habit):
    def begin(self):
        self.past = deque([torch.zeros(self.n) for _ in range(3)], maxlen=3)

    def reset(self, envs, count):
        for each in self.past:
            each[envs] = 0

    def earned(self):
        self.past.append(self.agent.state.pos[:, 0].clone())
        return self.past[0]


class LevelFromATable(Habit):
    def begin(self):
        self.levels, self.level = torch.tensor([1.0, 2, 4]), torch.zeros(self.n)

    def reset(self, envs, count):
        self.level[envs] = self.levels[torch.randint(3, (count,))]

    def earned(self):
        return self.level


class LatestDraw(Habit):
    """A reset of one env leaves it with one number, until the next step."""

    def reset(self, envs, count):
        self.latest = torch.rand(count)

    def earned(self):
        self.latest = self.latest + torch.zeros(self.n)
        return self.latest


class Counter(Habit):
    def begin(self):
        self.count = torch.zeros(self.n, dtype=torch.int32)

    def earned(self):
        self.count += 1
        return (self.count % 3 + self.count // 7).float()


class SharedCounter(Habit):
    def begin(self):
        self.count = torch.tensor(0.0, dtype=torch.double)

    def earned(self):
        self.count += 0.1
        return self.count.float().expand(self.n)


class PythonCounter(Habit):
    count = 0

    def earned(self):
        self.count += 1
        return torch.full([self.n], float(self.count > 30))


class Hash(Habit):
    def begin(self):
        self.state = torch.ones(self.n, dtype=torch.long)

    def earned(self):
        self.state = self.state * 5 + 3
        return (self.state % 4).float()


class Bytes(Habit):
    def begin(self):
        self.charge = torch.zeros(self.n, dtype=torch.uint8)

    def earned(self):
        self.charge += 9
        return self.charge / 255


class RareRedraw(Habit):
    def begin(self):
        self.prize = torch.zeros(self.n)

    def reset(self, envs, count):
        self.prize[envs] = torch.rand(count).where(torch.rand(count) < 0.2, self.prize[envs])

    def earned(self):
        return self.prize


class RedrawInPython(RareRedraw):
    def reset(self, envs, count):
        if torch.rand(1) < 0.2:
            self.prize[envs] = torch.rand(count)


class Noise(Habit):
    def earned(self):
        return torch.randn(self.n)


class ByBatchDim(Counter):
    def earned(self):
        super().earned()
        return (self.count * self.n > 150).float()


class LateBranch(Counter):
    def earned(self):
        super().earned()
        return torch.full([self.n], 2.0 if (self.count % 29 > 25).any() else 0.0)


class PromotedByABranch(Counter):
    """Only resets read the stage."""

    def begin(self):
        super().begin()
        self.stage, self.level = 0, torch.zeros(self.n)

    def reset(self, envs, count):
        self.level[envs] = self.stage

    def earned(self):
        super().earned()
        if (self.count % 17 == 0).any():
            self.promote()
        return self.level

    def promote(self):
        self.stage += 1


class AnyEnv(Habit):
    def earned(self):
        return (self.agent.state.pos[:, 0] > 0.45).any() * torch.ones(self.n)


class Near(Habit):
    def earned(self):
        fine = torch.zeros(self.n)
        if self.world.collides(self.agent, self.world.landmarks[0]):
            fine -= 1
        return fine


class GlobalTally(Habit):
    def earned(self):
        TALLIES[self.world.owner] = TALLIES.get(self.world.owner, 0) + 1
        return torch.full([self.n], float(TALLIES[self.world.owner] > 30))


class Environment(Habit):
    """Only the audit can tell when this changes."""

    def earned(self):
        return torch.full([self.n], float(os.environ["TIP"]))


HABITS = {x.__name__: x for x in Habit.__subclasses__() for x in (x, *x.__subclasses__())}


class Scenario(BaseScenario):
    def make_world(self, batch_dim, device, habits, ends_early):
        world = World(batch_dim, device)
        world.owner, self.ends_early = os.environ["OWNER"], ends_early
        world.add_agent(Agent("agent_0"))
        world.add_landmark(Landmark("post"))
        self.habits = [HABITS[name](world) for name in habits]
        return world

    def reset_world_at(self, env_index=None):
        bounds, world = (-0.3, 0.3), self.world
        ScenarioUtils.spawn_entities_randomly(world.entities, world, env_index, 0.2, bounds, bounds)
        envs = slice(None) if env_index is None else slice(env_index, env_index + 1)
        for habit in self.habits:
            habit.reset(envs, world.batch_dim if env_index is None else 1)

    def pre_step(self):
        for habit in self.habits:
            habit.before()

    def reward(self, agent):
        return sum(habit.earned() for habit in self.habits)

    def observation(self, agent):
        return torch.cat([agent.state.pos, agent.state.vel], -1)

    def done(self):
        return (self.world.agents[0].state.pos[:, 1] > 0.25) & self.ends_early
