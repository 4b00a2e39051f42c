"""Groups that are played for, self-play, and progress against random players."""

import pytest
import torch

from marltui.errors import MarltuiError
from tests.learner.algorithms.test_games import BRISK
from tests.learner.support import (
    assert_identical,
    collect,
    iterate,
    make_trainer,
    saved_and_loaded,
    weights_of,
)
from tests.support import game

DUEL = game("Duel")
SIDES = [*DUEL, "task.group_map={red:[agent_0],blue:[agent_1]}"]
GAMES = DUEL[1].removeprefix("task.env=").removesuffix(":Duel")


def test_a_group_that_plays_at_random_doesnt_learn_and_is_beaten():
    trainer = make_trainer(*BRISK, *SIDES, "groups.blue.plays=random")
    before = [weight.clone() for weight in weights_of(trainer.algorithms["blue"])]
    row = iterate(trainer, 10)[-1]
    assert row["return/red"] == pytest.approx(2 / 3, abs=0.15)
    assert_identical(weights_of(trainer.algorithms["blue"]), before)
    assert not [key for key in row if key.startswith("loss/blue")]


def test_a_function_plays_and_a_wrong_action_names_it():
    trainer = make_trainer(*SIDES, f"groups.blue.plays={GAMES}:highest")
    rows = collect(trainer).experience["blue"].rows
    assert rows.decision.action["action"][rows.live].unique().tolist() == [2]
    with pytest.raises(MarltuiError, match=r"out_of_range .* returned 7 for agent_1"):
        iterate(make_trainer(*SIDES, f"groups.blue.plays={GAMES}:out_of_range"))


def test_some_group_has_to_learn():
    with pytest.raises(MarltuiError, match="none would learn"):
        make_trainer(*DUEL, "groups.agent.plays=random")


@pytest.mark.parametrize(
    ("overrides", "learner", "steps"),
    [
        ([*DUEL, "groups.agent.plays=past"], "agent", [[1, 1], [1, 0], [1, 1], [0, 1]]),
        ([*SIDES, "groups.blue.plays=past"], "red", [[1], [1], [1], [1]]),
        (["groups.agent.plays=past"], "agent", [[1], [0], [1], [0]]),
    ],
    ids=["two seats", "twin groups", "unlike groups"],
)
def test_a_learner_learns_only_from_steps_that_it_took_itself(overrides, learner, steps):
    trainer = make_trainer(*overrides)
    iterate(trainer)
    group = trainer.algorithms[learner]
    group.policy.network.scale_outputs(1e6)  # so that its past acts unlike it
    experience = collect(trainer, 1).experience
    trainer.players.self_play[learner].keep_own(experience)
    rows, grid = experience[learner]
    assert rows.live[grid[:, 0]].int().tolist() == steps
    if "action" in group.actions.choices:
        now = group.act(rows.view, rows.decision.rnn_state, "greedy")[0].action["action"]
        assert rows.decision.action["action"][rows.live].equal(now[rows.live])


@pytest.mark.parametrize("algorithm", ["mappo", "iql"])
def test_the_pool_is_bounded_and_resumes_exactly(tmp_path, algorithm):
    given = [f"algorithm={algorithm}", "groups.agent.plays=past", "experiment.pool_size=3"]
    trainer, resumed = (make_trainer(*given, "experiment.pool_interval=16") for _ in range(2))
    iterate(trainer, 5)
    pool = trainer.players.self_play["agent"].state_dict()
    firsts = [next(iter(each["modules"]["policy"]["weights"].values())) for each in pool]
    assert len(torch.stack(firsts).unique(dim=0)) == 3
    state = saved_and_loaded(trainer, tmp_path)
    expected = iterate(trainer, 3)
    resumed.load_state_dict(state)
    assert iterate(resumed, 3) == expected


@pytest.mark.parametrize(("overrides", "key"), [(SIDES, "red"), (DUEL, "agent/agent_1")])
def test_opposed_sides_show_progress_against_random_players(overrides, key):
    given = ["experiment.evaluation_interval=1280", "experiment.evaluation_episodes=200"]
    given += ["experiment.evaluation_deterministic_actions=true"]
    last = iterate(make_trainer(*BRISK, *overrides, *given), 10)[-1]
    assert abs(last[f"eval_return/{key}"]) < 0.01
    assert last[f"eval_return_vs_random/{key}"] == pytest.approx(2 / 3, abs=0.1)


def test_sides_that_cooperate_get_no_such_evaluation():
    given = [*game("Match"), SIDES[-1], "experiment.evaluation_interval=128"]
    last = iterate(make_trainer(*BRISK, *given), 2)[-1]
    assert ["eval_return/red" in last, "eval_return_vs_random/red" in last] == [True, False]
