"""PettingZoo's envs in six stacks of SuperSuit's wrappers."""

import supersuit as ss
from mpe2 import simple_adversary_v3, simple_spread_v4
from pettingzoo.butterfly import knights_archers_zombies_v11 as zombies
from pettingzoo.butterfly import pistonball_v6


def wrapped(kind):
    if kind == "frames":
        grey = ss.color_reduction_v0(pistonball_v6.parallel_env(), mode="B")
        return ss.frame_stack_v1(ss.resize_v1(grey, 84, 84), 3)
    if kind == "padded":
        return ss.pad_action_space_v0(ss.pad_observations_v0(simple_adversary_v3.env()))
    if kind == "indicator":
        return ss.agent_indicator_v0(simple_spread_v4.parallel_env())
    if kind == "black_death":
        return ss.black_death_v3(zombies.parallel_env())
    if kind == "sticky":
        return ss.clip_reward_v0(ss.sticky_actions_v0(simple_spread_v4.env(), 0.25))
    return ss.normalize_obs_v0(ss.dtype_v0(pistonball_v6.parallel_env(), "float32"))
