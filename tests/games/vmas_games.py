import torch
from vmas.simulator.core import Agent, World
from vmas.simulator.scenario import BaseScenario


class Scenario(BaseScenario):
    """Two agents who earn `wage` a step, and see a dict."""

    def make_world(self, batch_dim, device, wage=1.0):
        self._wage, world = wage, World(batch_dim, device)
        for number in range(2):
            world.add_agent(Agent(f"worker_{number}", collide=False))
        return world

    def reset_world_at(self, env_index=None):
        pass

    def observation(self, agent):
        return {"pos": agent.state.pos, "vel": agent.state.vel}

    def info(self, agent):
        number = torch.full((self.world.batch_dim, 1), int(agent.name[-1]))
        return {"number": number, "pos": agent.state.pos}

    def reward(self, agent):
        return torch.full_like(agent.state.pos[:, 0], self._wage)


class Crowd(Scenario):
    """Two pairs of agents who see nothing, and are paid for pushing away from their partners."""

    def make_world(self, batch_dim, device, wage=1.0):
        self._wage, world = wage, World(batch_dim, device)
        for number in range(4):
            world.add_agent(Agent(f"a_{number}", collide=False))
        return world

    def observation(self, agent):
        return torch.ones_like(agent.state.pos)

    def reward(self, agent):
        partner = self.world.agents[int(agent.name[-1]) ^ 1]
        return -self._wage * (agent.action.u * partner.action.u).sum(-1)


class Unequal(BaseScenario):
    """The second agent is weaker, and may see more. Each earns its push to the right."""

    def make_world(self, batch_dim, device, extra=0):
        self.extra, world = extra, World(batch_dim, device)
        for number, strength in enumerate([1.0, 0.5]):
            world.add_agent(Agent(f"agent_{number}", u_range=strength, collide=False))
        return world

    def reset_world_at(self, env_index=None):
        pass

    def observation(self, agent):
        more = [agent.state.rot] * self.extra * self.world.agents.index(agent)
        return torch.cat([agent.state.pos, *more], -1)

    def reward(self, agent):
        return agent.action.u[:, 0]
