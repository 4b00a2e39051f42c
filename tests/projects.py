"""A user's project with a VMAS scenario, whose return tells which code a run trained on."""

import marltui as api
from tests.support import TINY, learning_only

SCENARIO = """
import json
from pathlib import Path

import torch
from vmas.simulator.core import Agent, World
from vmas.simulator.scenario import BaseScenario

from terms import WAGE


class Scenario(BaseScenario):
    def make_world(self, batch_dim, device, **unused):
        self.bonus = json.loads(Path(__file__).with_name("bonus.json").read_text())
        world = World(batch_dim, device)
        for number in range(2):
            world.add_agent(Agent(f"worker_{number}", collide=False))
        return world

    def reset_world_at(self, env_index=None):
        pass

    def observation(self, agent):
        return torch.cat([agent.state.pos, agent.state.vel], -1)

    def info(self, agent):
        return {"wage": torch.full((self.world.batch_dim, 1), WAGE + self.bonus)}

    def reward(self, agent):
        return WAGE + agent.state.pos[:, 0]
"""
OWN = [*TINY, "task=vmas/custom", "experiment.compile_env=false", "experiment.max_n_iters=1"]
BY_FILE, BY_MODULE = "task.env=works.py:Scenario", "task.env=works:Scenario"


def make_project(folder):
    folder.mkdir()
    (folder / "works.py").write_text(SCENARIO)
    (folder / "bonus.json").write_text("0.5")
    pay(folder, 1.0)
    return folder


def pay(folder, wage):
    (folder / "terms.py").write_text(f"WAGE = {wage}\n")


def wage_of(name):
    (run := api.Run(name)).wait()
    return run.metrics()[-1]["info/worker/wage"]


def history(name):
    return [learning_only(row) for row in api.Run(name).metrics()]
