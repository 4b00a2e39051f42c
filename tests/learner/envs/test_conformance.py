"""What its own library runs, marltui trains. What can't work is named."""

import math
import re
import subprocess
import sys

import pytest
import torch

from marltui.config.composing.compose import compose
from marltui.errors import MarltuiError, one_line
from marltui.learner.data.rehearsal import try_out
from marltui.learner.envs.factory import make_env
from marltui.learner.envs.grouped import EnvCarryOver
from marltui.learner.jobs.plan import plan
from marltui.learner.trainer import Trainer
from tests.learner.algorithms.test_games import BRISK
from tests.learner.support import collect, iterate, make_trainer, saved_and_loaded
from tests.support import EXAMPLES, SMALL_BATCHES, game, marltui, marltui_json

WHOLE_EPISODES = [f"experiment.{x}_policy_collected_frames_per_batch=40" for x in ("on", "off")]
WHOLE_EPISODES += ["experiment.on_policy_minibatch_size=8"]


def odd(name, *more):
    return [*game(name, "odd")[1:], "task=pettingzoo/custom", *WHOLE_EPISODES, *more]


def returns(trainer, iterations=1):
    row = iterate(trainer, iterations)[-1]
    assert all(map(math.isfinite, row.values()))
    trainer.close()
    return {k.split("/")[2]: x for k, x in row.items() if re.fullmatch("return/.+/.+", k)}


WAGES = {f"agent_{n}": 5 * n for n in range(4)}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (odd("Shuffled"), WAGES),
        (odd("Shuffled", "experiment.parallel_collection=true"), WAGES),
        (odd("ByPosition"), dict.fromkeys(["red_0", "blue_0", "red_1", "blue_1"], 5)),
        (odd("StateIsData"), WAGES),
        (odd("MaskBesideIt"), dict.fromkeys(WAGES, 5)),
        (odd("Pinned"), WAGES),
        (odd("Pinned", "algorithm.use_tanh_normal=false"), WAGES),
        (odd("Pinned", "algorithm=masac"), WAGES),
        (odd("Pinned", "algorithm=maddpg"), WAGES),
        (odd("WholeNumbers"), WAGES),
        (odd("Unalike"), WAGES),
        ([*game("Knockout", "rllib"), *WHOLE_EPISODES], {"bot_0": 0, "bot_1": 10}),
        (
            [*game("Knockout", "rllib"), *WHOLE_EPISODES, "task.turn_based=true"],
            {"bot_0": 0, "bot_1": 10},
        ),
        ([*game("Uneven", "torchrl"), "task.max_steps=2"], {"team_0": 2, "team_1": 4}),
        ([*game("Getters", "rllib"), "task.kwargs.length=2"], {"bot_0": 3, "bot_1": 3}),
    ],
)
def test_it_trains_with_the_right_returns(overrides, expected):
    assert returns(make_trainer(*overrides)) == expected


def test_a_resume_finds_each_agents_weights_by_its_name(tmp_path):
    first = make_trainer(*odd("Shuffled"), "experiment.share_policy_params=false")
    iterate(first)
    order = first.collector.env.agents
    for _ in range(3):
        resumed = Trainer(first.config, first.machine, tmp_path, EnvCarryOver(order))
        resumed.load_state_dict(saved_and_loaded(first, tmp_path))
        assert resumed.collector.env.agents == order
        assert returns(resumed) == WAGES


@pytest.mark.parametrize("algorithm", ["ippo", "iql"])
@pytest.mark.parametrize(
    "task",
    [
        [*odd("LatePay")[:2], "task.kwargs={good:1,shy:true}"],
        [*game("turns", "torchrl"), "task.kwargs.good=0"],
        [*game("turns", "torchrl"), "task.kwargs.good=1"],
    ],
    ids=["pettingzoo", "torchrl-0", "torchrl-1"],
)
def test_a_reward_that_comes_while_an_agent_waits_trains_its_move(task, algorithm):
    fewer = [f"experiment.{x}_policy_n_envs_per_worker=2" for x in ("on", "off")]
    greedy = ["experiment.evaluation_interval=640", "experiment.evaluation_episodes=1"]
    row = iterate(make_trainer(*BRISK, *task, *fewer, *greedy, f"algorithm={algorithm}"), 5)[-1]
    assert row["eval_team_return"] == 2


@pytest.mark.parametrize("algorithm", ["mappo", "qmix", "masac"])
def test_unequal_agents_are_padded_and_never_take_anothers_action(algorithm):
    greedy = ["experiment.evaluation_interval=1024", "experiment.evaluation_episodes=1"]
    trainer = make_trainer(*odd("Unequal")[:2], *BRISK, *greedy, f"algorithm={algorithm}")
    assert trainer.collector.view_of("agent").observation["observation"][0].tolist() == [
        [1, 0, 0],
        [1, 1, 0],
        [1, 1, 1],
    ]
    assert "differ in their observations (agent_0 has (1,); agent_1 has (2,)" in trainer.notices[0]
    assert "differ in their actions (agent_0 has Discrete(2)" in trainer.notices[1]
    assert iterate(trainer, 8)[-1]["eval_team_return"] == 3  # the game asserts each action's space


def test_a_padded_part_of_an_action_counts_in_no_log_prob():
    trainer = make_trainer(
        *odd("Unequal", "task.kwargs.continuous=true"),
        "algorithm.use_tanh_normal=false",
        "algorithm.scale_mapping=biased_softplus_1.0",
    )
    group, rows = trainer.algorithms["agent"], collect(trainer).experience["agent"].rows
    entropy = group.heads.distribution(torch.zeros(3, 6), rows.view.action_mask[0]).entropy()
    torch.testing.assert_close(
        entropy, torch.tensor([1, 2, 3]) * math.log(2 * math.pi * math.e) / 2
    )
    assert not rows.decision.action["action"][:, 0, 1:].any()


@pytest.mark.parametrize(
    "overrides",
    [
        [
            "task=pettingzoo/simple_speaker_listener",
            "task.max_steps=4",
            "task.group_map={all:[speaker_0,listener_0]}",
        ],
        ["task=vmas/simple_speaker_listener", "task.group_map={all:[speaker_0,listener_0]}"],
        [*game("unequal", "torchrl"), "task.max_steps=4"],
        [*game("transformed", "torchrl")],
        ["task=vmas/balance", "task.kwargs={terminated_truncated:true,dict_spaces:true}"],
        ["task=vmas/balance", "task.kwargs.multidiscrete_actions=true", "algorithm=qmix"],
        ["task=pettingzoo/custom", "task.env=pettingzoo.classic.rps_v2:env", "task.max_steps=4"],
    ],
)
def test_other_peoples_envs_train(overrides):
    assert len(returns(make_trainer(*overrides), 2)) > 1


def test_agents_that_no_padding_can_make_alike_get_groups_of_their_own():
    assert make_trainer(*odd("Unalike")).collector.env.agents == {
        "agent": ["agent_0", "agent_1", "agent_2"],
        "agent-2": ["agent_3"],
    }
    with pytest.raises(MarltuiError, match="agent_0's action is discrete, and agent_3's is contin"):
        make_trainer(*odd("Unalike"), f"task.group_map={{all:[{','.join(WAGES)}]}}")


@pytest.mark.parametrize("kind", ["running", "old", "random"])
def test_a_transforms_state_reaches_a_resume_and_an_evaluation(kind, tmp_path):
    def first_seen(trainer):
        carry_over, cpu = trainer.collector.env.carry_over(), torch.device("cpu")
        env = make_env(trainer.config, 1, 0, cpu, training=False, carry_over=carry_over)
        return [env.reset_all()["team"].observation["observation"] for _ in range(2)]

    overrides = [*game("normalised", "torchrl"), f"task.kwargs.kind={kind}"]
    trained, resumed = make_trainer(*overrides), make_trainer(*overrides, "seed=1")
    iterate(trained, 20)
    seen, again = first_seen(trained)
    assert seen.equal(again)  # an evaluation leaves the statistics as they are
    assert not torch.allclose(first_seen(resumed)[0], seen, atol=0.05)
    resumed.load_state_dict(saved_and_loaded(trained, tmp_path))
    torch.testing.assert_close(first_seen(resumed)[0], seen, atol=0.05, rtol=0)


def test_a_termination_at_a_torchrl_envs_root_is_not_bootstrapped():
    rows, grid = collect(make_trainer(*game("Summit", "torchrl")), 3).experience["team"]
    assert rows.terminated[grid[0]].tolist() == [[False] * 3, [False] * 3, [True] * 3]


def test_a_gym_time_limit_holds():
    trainer = make_trainer("task=rware/warehouse", "task.kwargs.max_episode_steps=2")
    assert iterate(trainer)[0]["episode_length"] == 2


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            "range",
            "agent_0's observation is [5, 1], which is outside its space, MultiDiscrete([5 5])",
        ),
        ("negative", "agent_0's observation is -1, which is outside its space, Discrete(3)"),
        ("entry", "agent_0's observation.far is missing, and its space says Box"),
        ("unseen", "gave no observation to agent_0, whose space says Box"),
        ("words", "agent_0's observation is 'sunny', and its space says Box"),
        ("text", "agent_0's observation is a Text, which has no fixed size"),
        ("gym", "has a space of the old Gym, Discrete(2). Use gymnasium.spaces"),
        ("stranger", "gave a reward to 'player_0', an agent that it didn't declare"),
        ("vector", "agent_0's reward is array([1., 1.]). A reward must be one number"),
        ("none", "agent_0's reward is None"),
        ("team", "The rewards from the env's step() are a float, and should be a dict by agent"),
        ("four", "step() returned 4 values. That is the old Gym API"),
        ("quits", "The code called sys.exit(4) (at odd_games.py, line"),
    ],
)
def test_a_fault_is_named_before_the_run_starts(fault, message):
    with pytest.raises((MarltuiError, SystemExit)) as raised:
        try_out(compose(odd("Wrong", f"task.kwargs.fault={fault}")))
    assert message in one_line(raised.value)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("range", "outside its space"), ("quits", r"sys.exit\(4\) \(at odd_games")],
)
def test_training_goes_on_checking_in_its_workers(fault, message):
    trainer = make_trainer(
        *odd("Wrong", f"task.kwargs.fault={fault}"), "experiment.parallel_collection=true"
    )
    with pytest.raises(MarltuiError, match=message):
        iterate(trainer)
    trainer.close()


def test_the_old_reset_is_refused():
    with pytest.raises(MarltuiError, match=r"reset\(\) takes no seed. That is the old Gym API"):
        try_out(compose(odd("OldReset")))


@pytest.mark.parametrize(
    ("overrides", "notice"),
    [
        (
            odd("Wrong", "task.kwargs.fault=bounds"),
            "observation has 7 where its space says -1 to 1",
        ),
        (game("Knockout", "rllib"), "With task.turn_based=true, agents also see"),
        (odd("Panorama"), "is 64×64×3, so the critics and mixers have 1,590,020 parameters"),
    ],
)
def test_plan_says_what_is_odd_and_can_train_anyway(overrides, notice):
    [warning] = plan(compose([*overrides, *SMALL_BATCHES]).plain())["warnings"]
    assert notice in warning


def test_without_the_state_a_critic_takes_the_observations():
    made = plan(compose([*odd("Panorama", "task.use_state=false"), *SMALL_BATCHES]).plain())
    assert (made["groups"]["agent"]["parameters"]["critic"], made["warnings"]) == (21_764, [])


def test_an_env_may_start_processes_in_a_worker_and_leave_them_running():
    overrides = [*SMALL_BATCHES, *odd("Foreman", "experiment.parallel_collection=true")]
    brief = ["experiment.max_n_iters=1", "experiment.final_episodes=0"]
    status = marltui_json("launch", *overrides, *brief, "--wait")
    assert status["groups"]["agent"]["last_return"] == 7.5
    marltui("rm", status["id"], "--yes")


def test_a_sample_of_other_libraries_envs_trains():
    sample = ["classic/tictactoe", "sisl/pursuit", "mpe2/simple_adversary", "mamujoco/reacher"]
    command = [sys.executable, "-m", "benchmarks", "envs", *sample]
    said = subprocess.run(command, cwd=EXAMPLES.parent, capture_output=True, text=True)
    assert "| all | 6 of 6 |" in said.stdout, said.stdout + said.stderr
