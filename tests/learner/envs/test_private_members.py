"""The libraries' private members that the adapters use are still there."""

from torchrl.envs import SerialEnv
from torchrl.envs.batched_envs import _dispatch_caller_parallel
from vmas.simulator.core import World

from tests.games.torchrl_games import Ladder


def test_those_of_torchrl():
    assert Ladder()._allow_done_after_reset is False
    assert callable(Ladder()._step_proc_data)
    assert callable(_dispatch_caller_parallel("full_action_spec", None))
    (batch := SerialEnv(2, Ladder)).reset()
    assert [*map(type, batch._envs)] == [Ladder, Ladder]


def test_those_of_vmas():
    assert callable(World._apply_vectorized_enviornment_force)
    assert callable(World._vectorized_joint_constraints)
