"""The env's own measures, and the episodes' lengths and team returns."""

from statistics import fmean, stdev

import pytest

from marltui.learner.envs.info import MOST_INFO_KEYS
from tests.learner.support import iterate, make_trainer, saved_and_loaded
from tests.support import game, marltui, marltui_json

EVALUATING = ["experiment.evaluation_interval=16", "experiment.evaluation_episodes=3"]
SIX_STEPS = "experiment.on_policy_collected_frames_per_batch=24"
REPORTED = {
    "episode_length": 4,
    "team_return": 6,
    "info/agent/clock": (1 + 2 + 1 + 2 + 3 + 4) / 6,
    "final_info/agent/clock": (2 + 4) / 2,
    "info/agent/won": 0.5,
    "final_info/agent/won": 0.5,
    "info/agent/fuel.left.%": 1,
    "final_info/agent/fuel.left.%": 1,
}


def measures(row, prefix=""):
    kinds = tuple(prefix + each for each in ("info/", "final_info/", "episode_l", "team_"))
    return {key.removeprefix(prefix): value for key, value in row.items() if key.startswith(kinds)}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (game("Reporting"), REPORTED),
        ([*game("Reporting"), "experiment.parallel_collection=true"], REPORTED),
        (
            [*game("Scenario", "vmas"), "task.max_steps=4"],
            {"episode_length": 4, "team_return": 8}
            | {"info/worker/number": 0.5, "final_info/worker/number": 0.5},
        ),
        (
            [*game("Ladder", "torchrl"), SIX_STEPS],
            {
                "episode_length": 3,
                "team_return": 18,
                "info/team/rung": 3,
                "final_info/team/rung": 4,
            },
        ),
        (
            [*game("Countdown", "rllib"), "task.kwargs.prize=1", SIX_STEPS],
            {"episode_length": 3, "team_return": 4}
            | {"info/agents/clock": (1 + 2 + 3 + 1) / 4, "final_info/agents/clock": (3 + 1) / 2}
            | {"info/agents/first": 1, "final_info/agents/first": 1},
        ),
    ],
    ids=["pettingzoo", "workers", "vmas", "torchrl", "rllib"],
)
def test_each_family_gives_its_info_in_training_and_in_evaluation(overrides, expected):
    trainer = make_trainer(*overrides, *EVALUATING)
    [row] = iterate(trainer)
    trainer.close()
    assert measures(row) == pytest.approx(expected)
    assert measures(row, "eval_") == pytest.approx(expected)


def test_an_iteration_in_which_no_episode_ends_has_only_the_means_over_steps():
    first, second = iterate(make_trainer(*game("Scenario", "vmas"), "task.max_steps=6"), 2)
    assert measures(first) == {"info/worker/number": 0.5}
    assert (second["episode_length"], second["team_return"]) == (6, 12)


def test_an_episode_that_an_older_checkpoint_began_has_no_length(tmp_path):
    trainer = make_trainer(*game("Scenario", "vmas"), "task.max_steps=6")
    iterate(trainer)
    state = saved_and_loaded(trainer, tmp_path)
    del state["collector"]["lengths"]
    trainer.load_state_dict(state)
    assert [row.get("episode_length") for row in iterate(trainer, 2)] == [None, 6]


def test_keys_past_the_limit_are_left_out_with_one_notice():
    trainer = make_trainer(*game("Reporting"), "task.kwargs.more_keys=5000", *EVALUATING)
    for row in iterate(trainer, 2):
        for family in ("info/", "eval_info/"):
            assert sum(key.startswith(family) for key in row) == MOST_INFO_KEYS
    [notice] = trainer.notices
    assert f"limit of {MOST_INFO_KEYS} keys" in notice


def test_eval_gives_them_with_their_spread_and_by_episode():
    small = ["experiment.on_policy_n_envs_per_worker=2", "experiment.max_n_iters=1"]
    small += ["experiment.on_policy_collected_frames_per_batch=500"]
    marltui("launch", *game("Cue"), *small, "experiment.evaluation_deterministic_actions=false")
    result = marltui_json("eval", "last", "--episodes", 9, "--per-episode")
    teams = [episode["team_return"] for episode in result["per_episode"]]
    assert (len(teams), len(set(teams)) > 1) == (9, True)
    assert result["metrics"]["team_return"] == pytest.approx(fmean(teams))
    assert result["std"]["team_return"] == pytest.approx(stdev(teams))
    assert result["metrics"]["return/agent"] == result["groups"]["agent"]["return"]
    assert "per_episode" not in marltui_json("eval", "last")
