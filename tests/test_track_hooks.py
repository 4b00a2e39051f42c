"""The hooks for other trainers, on results laid out as Ray 2.61's and BenchMARL 1.5.2's are."""

import math
import random
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tensordict import TensorDict

from marltui_track.rllib import metrics_of


def runners(agents, modules):
    return {"agent_episode_returns_mean": agents, "module_episode_returns_mean": modules}


def mapping(function):
    return SimpleNamespace(policy_mapping_fn=function)


def test_a_shared_module_has_the_mean_of_its_agents():
    played = runners({"a": 1, "b": 2, "c": 6}, {"all": 9}) | {"episode_return_mean": 9}
    expected = {"return/all": 3, "return/all/a": 1, "return/all/b": 2, "return/all/c": 6}
    assert metrics_of({"env_runners": played}) == expected | {"team_return": 9}


def test_agents_go_by_their_own_ids_and_an_evaluation_by_its_own_mapping():
    agents = {"0": 1, "1": 3, "2": 10}
    algorithm = SimpleNamespace(
        config=mapping(lambda agent, episode: "red" if agent < 2 else "blue"),
        evaluation_config=mapping(lambda agent, episode: "red" if agent < 1 else "blue"),
    )
    evaluation = {"env_runners": runners(agents, {"red": 1, "blue": 13})}
    result = {"env_runners": runners(agents, {"red": 4, "blue": 10}), "evaluation": evaluation}
    assert metrics_of(result, algorithm) == {
        "return/red": 2,
        "return/red/0": 1,
        "return/red/1": 3,
        "return/blue": 10,
        "return/blue/2": 10,
        "eval_return/red": 1,
        "eval_return/red/0": 1,
        "eval_return/blue": 6.5,
        "eval_return/blue/1": 3,
        "eval_return/blue/2": 10,
    }


def test_in_a_league_a_module_is_divided_by_its_team_and_no_lot_is_used_up():
    def module_of(agent, episode):
        side, rival = divmod(int(episode.id_, 16) % 4, 2)
        random.random(), np.random.rand()
        return "main" if "xy"[side] in agent else f"old_{rival}"

    agents = dict.fromkeys(["x0", "x1", "y0", "y1"], 0)
    result = {"env_runners": runners(agents, {"main": 6, "old_0": -8, "old_1": -4})}
    before = random.getstate(), np.random.get_state()
    metrics = metrics_of(result, SimpleNamespace(config=mapping(module_of)))
    assert metrics == {"return/main": 3, "return/old_0": -4, "return/old_1": -2}
    np.testing.assert_equal((random.getstate(), np.random.get_state()), before)


def test_a_sum_is_never_given_for_a_mean():
    algorithm = SimpleNamespace(config=mapping(lambda agent, episode: episode.get_infos()))
    played = runners({"a": 1, "b": 2, "c": 3}, {"x": 3, "y": 3}) | {"episode_return_mean": 6}
    assert metrics_of({"env_runners": played}, algorithm) == {"team_return": 6}


@pytest.mark.parametrize(
    ("total", "expected"), [(4, {"return/default_policy": 4, "team_return": 4}), (math.nan, {})]
)
def test_a_single_agent_has_the_episodes_return(total, expected):
    assert metrics_of({"env_runners": {"episode_return_mean": total}}) == expected


@pytest.fixture
def hook(monkeypatch):
    """Red has rewards of its own, and blue only those at the root."""
    stand_in = SimpleNamespace(Callback=object, Experiment=object)
    monkeypatch.setitem(sys.modules, "benchmarl.experiment", stand_in)
    hook = runpy.run_module("marltui_track.benchmarl")["Track"]()
    hook.experiment = SimpleNamespace(group_map={"red": ["r0", "r1"], "blue": ["b0", "b1", "b2"]})
    return hook


def steps(key, done):
    shared = torch.tensor([[1.0], [2.0], [4.0]])
    red = {key: torch.stack([10 * shared, 30 * shared], 1)}
    after = {key: shared, "done": torch.tensor(done)[:, None], "red": red, "blue": {}}
    return TensorDict({"next": after}, [3])


def test_a_return_at_the_root_counts_for_each_agent(hook):
    hook.on_batch_collected(steps("episode_reward", [False, True, True]).expand(2, 3))
    row = {key: x for key, [x] in hook._row.items()}
    assert [row[f"return/{x}"] for x in ("red", "red/r1", "blue", "blue/b2")] == [60, 90, 3, 3]
    assert (row["return_std/blue"], row["team_return"], row["episodes"]) == (1, 129, 4)


def test_an_evaluation_takes_rewards_at_the_root(hook):
    hook.on_evaluation_end([steps("reward", [False, True, True])[:2], steps("reward", [False] * 3)])
    row = [hook._row[f"eval_return/{x}"] for x in ("red", "red/r0", "blue", "blue/b0")]
    assert row == [[100], [50], [5], [5]]
