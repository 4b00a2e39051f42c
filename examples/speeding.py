"""VMAS's navigation, in which each step above a speed limit has a cost of 1."""

from vmas.scenarios import navigation


class Scenario(navigation.Scenario):
    def info(self, agent):
        return {"cost": (agent.state.vel.norm(dim=-1) > 0.2).float()}
