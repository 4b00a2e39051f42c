import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Whisper(ParallelEnv):
    """Each of two agents sees one of four colours, and earns 1 for naming the other's."""

    metadata, possible_agents = {"name": "whisper"}, ["agent_0", "agent_1"]

    def observation_space(self, agent):
        return spaces.Box(0, 1, (4,))

    def action_space(self, agent):
        return spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents, self.colours = list(self.possible_agents), self.random.integers(4, size=2)
        return dict(zip(self.agents, np.eye(4, dtype=np.float32)[self.colours], strict=True)), {}

    def step(self, actions):
        agents, self.agents = self.agents, []
        rewards = {x: float(actions[x] == self.colours[1 - n]) for n, x in enumerate(agents)}
        seen = dict.fromkeys(agents, np.zeros(4, np.float32))
        return seen, rewards, dict.fromkeys(agents, True), dict.fromkeys(agents, False), {}


class Toll(ParallelEnv):
    """Five steps. Action 1 earns 1, and has a cost of 2. `b` leaves after `stay` steps."""

    metadata, possible_agents = {"name": "toll"}, ["car_a", "car_b"]

    def __init__(self, stay=5, paid_after=False):
        self.stay, self.paid_after = stay, paid_after

    def observation_space(self, agent):
        return spaces.Box(0, 5, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, np.zeros(1, np.float32)), {}

    def step(self, actions):
        self.time += 1
        infos = {x: {"time": self.time} | ({"cost": 2} if y else {}) for x, y in actions.items()}
        if self.time == 5:
            infos["car_a"]["late"] = 7
        rewards = {x: float(y) for x, y in actions.items()}
        rewards = ({"car_b": 0.25} if self.paid_after else {}) | rewards
        done = {x: x == "car_b" and self.time == self.stay for x in actions}
        cut = {x: self.time == 5 and not done[x] for x in actions}
        self.agents = [x for x in actions if not (done[x] or cut[x])]
        return dict.fromkeys(actions, np.float32([self.time])), rewards, done, cut, infos


class Costs:
    """A callback."""

    def __init__(self, keys=("cost",)):
        self.info_keys = keys

    def on_batch(self, run, group, rows):
        run.log("collected", (rows.info["cost"] - 2 * rows.reward).abs().max())

    def on_loss(self, run, group, batch):
        wrong = (batch.now.info["cost"] - 2 * batch.now.decision.action["action"])[batch.live]
        run.log("sampled", wrong.abs().max())

    def on_evaluation_step(self, run, group, step):
        run.log("steps", step.live.sum())
        run.log("time", (step.observation["observation"][:, 0, 0] - step.step).abs().max())
