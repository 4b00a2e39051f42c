"""Envs with JaxMARL's API."""

import jax
import jax.numpy as jnp
from jaxmarl.environments import MultiAgentEnv, spaces
from jaxmarl.wrappers.baselines import LogWrapper


class Relay(MultiAgentEnv):
    """Unlike agents earn 1 a step. The runner is done after two steps, and goes on earning."""

    def __init__(self, max_steps=4, ends_at=99, fault=None):
        super().__init__(2)
        self.agents = ["runner", "coach"]
        self.max_steps, self.ends_at, self.fault = max_steps, ends_at, fault
        self.observation_spaces = {"runner": spaces.Discrete(5)}
        self.action_spaces = {"runner": spaces.Discrete(2), "coach": spaces.MultiDiscrete([3, 2])}

    def seen(self, time):
        return {"runner": time, "coach": jnp.full(2, time / 10), "world_state": time[None]}

    def reset(self, key):
        return self.seen(time := jnp.int32(0)), time

    def get_avail_actions(self, time):
        return {"runner": jnp.array([0, 1, 1][: 2 + (self.fault == "mask")])}

    def step_env(self, key, time, actions):
        time += 1
        over = (time >= self.max_steps) | (time >= self.ends_at)
        rewards = {"runner": actions["runner"] * 1.0, "coach": 1.0}
        dones = {"runner": time >= 2, "coach": False, "__all__": over}
        infos = {
            "time": time,
            "each": jnp.array([3, 4]),
            "shaped_reward": {"runner": 10.0, "coach": 20.0},
            "coach": {"luck": jax.random.uniform(key)},
        }
        if self.fault == "dones":
            del dones["__all__"]
        return self.seen(time), time, rewards, dones, infos


def wrapped():
    return LogWrapper(Relay())
