"""One game in each API, played from a script that a test draws.

A script has, for each agent, its `name`, the step at which it `joins`, how many steps it `stays`,
whether it is then `cut` off or terminated, what it `sees` and its number of `actions`.
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Rules:
    metadata = {"name": "scripted"}
    render_mode = None

    def __init__(self, script):
        self.script = {part["name"]: part for part in script}
        self.possible_agents = list(self.script)

    def observation_space(self, agent):
        sees = self.script[agent]["sees"]
        return spaces.Box(0, 999, (sees,), np.float32) if sees else spaces.Discrete(7)

    def action_space(self, agent):
        return spaces.Discrete(self.script[agent]["actions"])

    def observe(self, agent):
        sees, mark = self.script[agent]["sees"], 3 * self.time + int(agent[-1])
        return np.arange(mark, mark + sees, dtype=np.float32) if sees else mark % 7

    def here(self):
        return [
            x for x, part in self.script.items() if 0 <= self.time - part["joins"] < part["stays"]
        ]

    def advance(self, actions):
        """Everyone who is there earns from every move, and from the order in which they came."""
        assert all(self.action_space(agent).contains(x) for agent, x in actions.items())
        before, total = self.here(), sum((n + 1) * int(x) for n, x in enumerate(actions.values()))
        self.time += 1
        left = [agent for agent in before if agent not in self.here()]
        rewards = {agent: float(total + 10 * int(agent[-1])) for agent in before}
        everyone = dict.fromkeys([*before, *self.here()])
        cut = {agent: agent in left and self.script[agent]["cut"] for agent in everyone}
        return rewards, {agent: agent in left and not cut[agent] for agent in everyone}, cut


class Parallel(Rules, ParallelEnv):
    def reset(self, seed=None, options=None):
        self.time = 0
        self.agents = self.here()
        return {agent: self.observe(agent) for agent in self.agents}, {x: {} for x in self.agents}

    def step(self, actions):
        rewards, terminated, cut = self.advance(
            {x: actions[x] for x in actions if x in self.agents}
        )
        self.agents = self.here()
        seen = {agent: self.observe(agent) for agent in cut}
        return seen, dict.fromkeys(cut, 0.0) | rewards, terminated, cut, {x: {} for x in cut}


class InTurns(Rules, AECEnv):
    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, []
        self.rewards, self._cumulative_rewards, self.infos = {}, {}, {}
        self.terminations, self.truncations = {}, {}
        self.call_next()

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[mover] = 0
        self.rewards, self.terminations, self.truncations = self.advance({mover: action})
        self._accumulate_rewards()
        self.call_next()
        self._deads_step_first()

    def call_next(self):
        for agent in (here := self.here()):
            if agent not in self.agents:
                self.agents.append(agent)
                self.rewards[agent] = self._cumulative_rewards[agent] = 0
                self.terminations[agent] = self.truncations[agent] = False
                self.infos[agent] = {}
        if here:
            self.agent_selection = here[self.time % len(here)]


class OwnExits(InTurns):
    """It sees agents out by hand, and leaves `rewards` as the last move set them."""

    def step(self, action):
        mover, rewards = self.agent_selection, dict(self.rewards)
        super().step(action)
        if mover not in self.agents:
            self.rewards = {agent: rewards[agent] for agent in self.agents}


class Rllib(Rules):
    """With `turns`, one agent acts at a time, and the others earn while they wait."""

    def __init__(self, config):
        super().__init__(config["script"])
        self.turns = config["turns"]

    get_observation_space, get_action_space = Rules.observation_space, Rules.action_space

    def reset(self, *, seed=None, options=None):
        self.time, self.shown = 0, set()
        return self.show([]), {}

    def step(self, actions):
        rewards, terminated, cut = self.advance(actions)
        rewards = {agent: x for agent, x in rewards.items() if agent in self.shown}
        leaving = [agent for agent in rewards if agent not in self.here()]
        over = {"__all__": not self.here() and not any(cut.values())}
        return self.show(leaving), rewards, terminated | over, cut, {}

    def show(self, leaving):
        here = self.here()
        acting = [here[self.time % len(here)]] if self.turns and here else here
        self.shown.update(acting)
        return {agent: self.observe(agent) for agent in [*acting, *leaving]}


def in_torchrl(script):
    from torchrl.envs import PettingZooWrapper

    groups = {part["name"]: [part["name"]] for part in script}
    return PettingZooWrapper(
        Parallel(script),
        group_map=groups,
        use_mask=True,
        categorical_actions=True,
        done_on_any=False,
    )
