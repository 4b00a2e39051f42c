"""The env's own measures, and the episodes' lengths and team returns."""

from contextlib import closing
from statistics import fmean, stdev

import pytest

from marltui.learner.envs.info import MOST_INFO_KEYS
from marltui.learner.jobs.evaluation import score
from marltui.runs.migrations import checkpoints as migrations
from tests.learner.support import iterate, make_trainer, saved_and_loaded
from tests.reports.support import checkpointed
from tests.support import game, marltui, marltui_json

EVALUATING = ["experiment.evaluation_interval=16", "experiment.evaluation_episodes=3"]
SIX_STEPS = "experiment.on_policy_collected_frames_per_batch=24"
WINNING = """
from vmas.scenarios.dispersion import Scenario

class Winning(Scenario):
    def info(self, agent):
        return {"won": agent.state.pos[:, 0] < 9}
"""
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
            | {"info/agents/first": 3 / 4, "final_info/agents/first": 1 / 2},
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


SQUAD = {
    "final_info/agent/won": 1,
    "info/agent/won": 1 / 4,
    "final_info/agent/reached_goal": 1 / 2,
    "final_info/agent/loot.win": 1 / 10,
    "final_info/agent/gold": 1 / 20,  # only one of the two agents is there to find it
    "info/agent/gold": 1 / 40,
    "final_info/agent/ounces": 1,
    "info/agent/ounces": 1,
}


@pytest.mark.parametrize("workers", ["false", "true"])
def test_a_win_is_the_teams_and_a_flag_that_is_left_out_is_false(workers):
    given = ["experiment.on_policy_collected_frames_per_batch=120", *EVALUATING]
    given += ["experiment.evaluation_episodes=40", f"experiment.parallel_collection={workers}"]
    with closing(make_trainer(*game("Squad"), *given)) as trainer:
        [row] = iterate(trainer)
    for prefix in ("", "eval_"):
        assert {key: row[prefix + key] for key in SQUAD} == pytest.approx(SQUAD)


def test_they_hold_across_batches_checkpoints_and_stretches_with_no_success(tmp_path):
    given = [*game("Squad"), "experiment.on_policy_collected_frames_per_batch=8", *EVALUATING]
    rows = iterate(trainer := make_trainer(*given), 6)
    assert [row.get("final_info/agent/won") for row in rows] == [None, 1, 1, None, 1, 1]
    assert [row.get("final_info/agent/loot.win") for row in rows[2:]] == [1, None, 0, 0]
    assert (rows[-1]["final_info/agent/gold"], rows[-1]["eval_final_info/agent/gold"]) == (0, 0)
    assert "final_info/agent/ounces" not in rows[-1]

    (resumed := make_trainer(*given)).load_state_dict(saved_and_loaded(trainer, tmp_path))
    assert iterate(resumed)[0]["info/agent/gold"] == 0
    run = checkpointed("a", trainer)
    assert score(run.path, "0001-i0", 3, 0)["metrics"]["final_info/agent/gold"] == 0


def test_a_flag_that_belongs_to_no_agent_counts_for_those_who_have_left():
    trainer = make_trainer(*game("Rescue", "rllib"), "task.kwargs.prize=1", SIX_STEPS, *EVALUATING)
    [row] = iterate(trainer)
    assert (row["final_info/agents/rescued"], row["eval_final_info/agents/rescued"]) == (1, 1)


def test_a_vectorised_envs_wins_resume_exactly(tmp_path):
    (tmp_path / "own.py").write_text(WINNING)
    given = ["task=vmas/custom", f"task.env={tmp_path}/own.py:Winning", "task.max_steps=6"]
    iterate(trainer := make_trainer(*given), 2)
    state, rows = saved_and_loaded(trainer, tmp_path), iterate(trainer)
    (resumed := make_trainer(*given)).load_state_dict(state)
    assert iterate(resumed) == rows
    assert rows[0]["final_info/agents/won"] == 1


def test_an_iteration_in_which_no_episode_ends_has_only_the_means_over_steps():
    first, second = iterate(make_trainer(*game("Scenario", "vmas"), "task.max_steps=6"), 2)
    assert measures(first) == {"info/worker/number": 0.5}
    assert (second["episode_length"], second["team_return"]) == (6, 12)


def test_an_episode_that_an_older_checkpoint_began_has_no_length(tmp_path):
    trainer = make_trainer(*game("Scenario", "vmas"), "task.max_steps=6")
    iterate(trainer)
    state = saved_and_loaded(trainer, tmp_path)
    del state["collector"]["lengths"], state["format_version"]
    trainer.load_state_dict(migrations.state(state))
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
