"""The libraries' private members that the adapters use are still there."""

import gymnasium
from torchrl.envs import SerialEnv
from vmas.simulator.core import World

from tests.games.torchrl_games import Ladder


def test_those_of_torchrl():
    assert Ladder()._allow_done_after_reset is False
    (batch := SerialEnv(2, Ladder)).reset()
    assert [*map(type, batch._envs)] == [Ladder, Ladder]


def test_those_of_vmas():
    assert callable(World._apply_vectorized_enviornment_force)
    assert callable(World._vectorized_joint_constraints)


def test_those_of_rware():
    env = gymnasium.make("rware:rware-tiny-2ag-v2", disable_env_checker=True).unwrapped
    env.reset(seed=0)
    env.step([0, 0])
    assert env._cur_steps == 1
