"""Each family of envs, on the real simulator."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from marltui.config.composing.compose import compose
from marltui.config.sections import catalog
from marltui.errors import MarltuiError, UsageError, one_line
from tests.learner.support import collect, iterate, make_trainer, saved_and_loaded, trainer_for
from tests.support import game

TWO_ENVS = ["experiment.on_policy_n_envs_per_worker=2", "task.max_steps=4"]
BUILT_IN = [
    task
    for task in catalog.options("task")
    if task.startswith(("pettingzoo/", "lbf/", "rware/", "mamujoco/h"))
    and not task.endswith("custom")
]


def returns_of(row):
    return {key.removeprefix("return/"): x for key, x in row.items() if key.startswith("return/")}


@pytest.mark.parametrize("task", BUILT_IN)
def test_a_built_in_task_trains(task):
    trainer = make_trainer(f"task={task}", *TWO_ENVS)
    [row] = iterate(trainer)
    trainer.close()
    assert all(map(math.isfinite, row.values()))
    assert all(f"return/{name}" in row for name in trainer.algorithms)


# The hook makes the package read-only, even for root, and sees where the robot's file goes.
BUILD_A_ROBOT = """
import sys
from pathlib import Path
import gymnasium_robotics
from marltui.config.composing.compose import compose
from marltui.learner.envs.python.mamujoco import make_mamujoco

def watch(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".xml") and "w" in str(arguments[1]):
        if Path(arguments[0]).is_relative_to(Path(gymnasium_robotics.__file__).parent):
            raise PermissionError(arguments[0])
        print(arguments[0])

sys.addaudithook(watch)
task = compose([sys.argv[1]]).task
print(*(len(make_mamujoco(task, None).reset(0).to_act) for _ in range(2)))
"""


@pytest.mark.parametrize(("robot", "n_agents"), [("ant_2x3", "2"), ("swimmer_10x2", "10")])
def test_each_robot_of_many_segments_has_a_file_of_its_own(robot, n_agents):
    command = [sys.executable, "-c", BUILD_A_ROBOT, f"task=mamujoco/many_segment_{robot}"]
    *_, first, second, one, other = subprocess.check_output(command, text=True).split()
    assert (one, other) == (n_agents, n_agents)
    assert first != second
    assert not any(Path(file).parent.exists() for file in (first, second))


def test_the_cheetahs_recipe_has_two_agents_that_see_the_whole_body():
    few = ["experiment.on_policy_n_envs_per_worker=1", "experiment.parallel_collection=false"]
    [algorithm] = trainer_for(compose(["recipe=half_cheetah_happo", *few])).algorithms.values()
    assert list(algorithm.spec.agents) == ["agent_0", "agent_1"]
    assert algorithm.spec.observation == {"observation": (17,)}


@pytest.mark.parametrize(
    ("overrides", "first", "second"),
    [
        (["task=pettingzoo/simple_spread"], ["agent_1"], ["agent_2", "agent_0"]),
        (["task=lbf/foraging"], ["agent_1"], ["agent_0"]),
        (["task=rware/warehouse"], ["agent_1"], ["agent_0"]),
        (["task=meltingpot/coins"], ["player_1"], ["player_0"]),
        (
            ["task=magent/adversarial_pursuit", "task.map_size=12"],
            ["predator_0"],
            ["prey_0", "prey_1", "prey_2"],
        ),
    ],
)
def test_a_group_map_works_in_every_family(overrides, first, second):
    group_map = f"task.group_map={{a:[{','.join(first)}],b:[{','.join(second)}]}}"
    [row] = iterate(make_trainer(*overrides, *TWO_ENVS, "algorithm=ippo", group_map))
    assert set(returns_of(row)) == {
        "a",
        "b",
        *(f"a/{x}" for x in first),
        *(f"b/{x}" for x in second),
    }


@pytest.mark.parametrize(
    ("group_map", "message"),
    [
        ("{a:[speaker_0]}", "leaves out listener_0"),
        ("{a:[speaker_0],b:[listener_0,speaker_0]}", "names speaker_0 more than once"),
        ("{a:[speaker_0],b:[listner_0]}", "Did you mean listener_0"),
    ],
)
def test_a_wrong_group_map_says_what_is_wrong(group_map, message):
    with pytest.raises(UsageError, match=message):
        make_trainer("task=pettingzoo/simple_speaker_listener", f"task.group_map={group_map}")


def test_groups_that_end_at_different_times_or_are_opposed_keep_their_own_returns():
    trainer = make_trainer(*game("Rivals"), "experiment.on_policy_collected_frames_per_batch=20")
    returns = returns_of(iterate(trainer)[0])
    assert {name: returns[name] for name in trainer.algorithms} == {
        "early": 2,
        "late": 5,
        "loser": -2,
        "agents": 2,
    }


def test_episodes_of_length_0_or_1_stop_nothing():
    assert [row["return/agent"] for row in iterate(make_trainer(*game("Brief")), 2)] == [1, 1]


def test_worker_processes_give_the_same_run():
    serial = iterate(make_trainer(*game("Everything")), 2)
    trainer = make_trainer(*game("Everything"), "experiment.parallel_collection=true")
    assert iterate(trainer, 2) == serial
    trainer.close()


def test_evaluation_leaves_a_python_envs_training_undisturbed():
    without = iterate(make_trainer(*game("Everything"), "experiment.evaluation=false"), 3)
    evaluated = iterate(make_trainer(*game("Everything"), "experiment.evaluation_interval=16"), 3)
    assert "eval_return/agent/agent_2" in evaluated[0]
    assert [{k: v for k, v in row.items() if "eval" not in k} for row in evaluated] == without


def test_an_env_that_cannot_be_saved_resumes_with_new_episodes(tmp_path):
    trainer = make_trainer(*game("Everything"))
    [first] = iterate(trainer)
    resumed = make_trainer(*game("Everything"))
    resumed.load_state_dict(saved_and_loaded(trainer, tmp_path))
    [second] = iterate(resumed)
    assert second["frames"] == 32
    assert second["return/agent"] != first["return/agent"]


@pytest.mark.parametrize(
    ("fault", "parallel", "message"),
    [
        ("shape", False, "agent_0's observation has shape (2,), and its space says (1,)"),
        ("raise", False, "ZeroDivisionError: no reward (at pettingzoo_games.py, line"),
        ("raise", True, "ZeroDivisionError: no reward (at pettingzoo_games.py, line"),
        ("exit", True, "An env worker died, with status 3"),
    ],
)
def test_a_faulty_env_is_named_in_one_line(fault, parallel, message):
    overrides = [f"task.kwargs.fault={fault}", f"experiment.parallel_collection={parallel}"]
    with pytest.raises((MarltuiError, ZeroDivisionError)) as raised:
        iterate(make_trainer(*game("Faulty"), *overrides))
    assert message in one_line(raised.value)


@pytest.mark.parametrize(("turns", "first"), [(False, 6), (True, 4)])
def test_an_rllib_style_env(turns, first):
    options = [f"task.kwargs={{prize:2,alternate:{turns}}}", f"task.turn_based={turns}"]
    trainer = make_trainer(*game("Countdown", "rllib"), *options)
    batch = collect(trainer, steps=3)
    assert batch.episodes.steps.ended("agents").tolist() == [[first, 2]] * 4
    rows, grid = batch.experience["agents"]
    assert rows.terminated[grid[0]].sum(0).tolist() == [0, 1]  # the time limit only truncates


@pytest.mark.parametrize("parallel", [False, True])
def test_a_torchrl_env_with_a_composite_action_and_a_group_map(parallel):
    trainer = make_trainer(
        *game("Ladder", "torchrl"),
        "task.group_map={ends:[team_2,team_0],middle:[team_1]}",
        "experiment.on_policy_n_envs_per_worker=2",
        f"experiment.parallel_collection={parallel}",
    )
    rows, grid = collect(trainer).experience["ends"]
    seen = rows.view.observation["observation"][grid[0]]
    assert seen.tolist() == [[[2, time], [0, time]] for time in (0, 1, 2, 0)]
    assert rows.view.state["state"][grid[0] + 1].flatten().tolist() == [1, 2, 3, 1]
    returns = returns_of(iterate(trainer)[0])
    assert (returns["ends/team_2"], returns["ends"], returns["middle"]) == (9, 6, 6)
    trainer.close()


def test_a_batched_torchrl_env_resets_only_the_episodes_that_end():
    trainer = make_trainer(*game("batched", "torchrl"))
    env = trainer.collector.env
    before = trainer.collector.view_of("agents").observation["observation"]
    after = env.reset(torch.tensor([True, False, False, True]))["agents"].observation["observation"]
    assert (after != before).flatten(1).any(1).tolist() == [True, False, False, True]
    assert iterate(trainer)[0]["return/agents"] < 0


def test_a_users_vmas_scenario():
    task, reference = game("Scenario", "vmas")
    trainer = make_trainer(task, reference.removesuffix(":Scenario"), "task.kwargs.wage=2")
    assert trainer.algorithms["worker"].spec.observation == {
        "observation.pos": (2,),
        "observation.vel": (2,),
        "agent_id": (8,),
    }
    assert iterate(trainer)[0]["return/worker"] == 8
