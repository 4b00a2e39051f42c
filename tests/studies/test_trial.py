"""`marltui try`, on real forks."""

import pytest

from marltui.client.commands import carry_out
from marltui.client.studies import watch
from marltui.config.commands import Pause
from marltui.config.composing.compose import amend, compose
from marltui.errors import MarltuiError
from marltui.learner.jobs.referee import score_pairs
from marltui.reports.statistics import mean_difference, t_quantile
from marltui.runs.home import all_runs, find_run
from marltui.runs.state.checkpoints import Score
from marltui.runs.studies import Trial
from marltui.studies.fairness import equal_iterations, game_of
from marltui.studies.start_trial import start_trial
from marltui.studies.trial_scores import TrialScores
from tests.learner.algorithms.test_games import BRISK
from tests.learner.support import iterate, make_trainer
from tests.reports.support import checkpointed, scored_run
from tests.support import DUEL, NO_IDS, TINY, game, marltui, marltui_json, stored_run, wait_for


@pytest.mark.parametrize(("degrees", "quantile"), [(1, 12.706), (3, 3.182), (30, 2.042)])
def test_students_quantiles_are_those_of_the_tables(degrees, quantile):
    assert t_quantile(degrees) == pytest.approx(quantile, abs=1e-3)


def test_the_interval_of_a_mean_difference():
    estimate = mean_difference([1, 2, 3, 6])
    assert (estimate.value, estimate.low) == (3, pytest.approx(3 - 3.182 * 1.080, abs=0.01))


def test_a_change_that_is_needed_is_better_and_adopted_and_forks_dont_pile_up(start_run):
    run = start_run(*BRISK, *game("Differ"), NO_IDS, "task.max_steps=1", iterations=3)
    carry_out(run, Pause())
    change = "experiment.share_policy_params=false"
    found = marltui_json("try", "last", change, "--iterations", "40", "--seeds", "2", "--adopt")
    assert (found["verdict"], found["adopted"]) == ("better", True)
    assert found["interval"][0] < found["difference"] == pytest.approx(0.5, abs=0.05)
    assert run.status().groups["agent"].share_policy_params is False
    assert [each.id for each in all_runs()] == ["tiny", *found["runs"]]
    assert not any(find_run(name).checkpoints.saved() for name in found["runs"])
    assert find_run("last").id == find_run("ti").id == "tiny"

    second = start_trial(run, ["experiment.lr=0"], iterations=10**6, seeds=2)
    assert {each.id.partition("-")[0] for each in all_runs()} == {"tiny", "tiny.try2"}
    marltui("try", "tiny", "--cancel")
    *_, trial = watch(second)
    assert (trial.state, [each.id for each in all_runs()]) == ("stopped", ["tiny"])


@pytest.mark.parametrize(
    ("overrides", "options", "words"),
    [
        ([], {}, "Name the change"),
        (["experiment.lrr=1"], {}, "Did you mean"),
        (["seed=3"], {}, "sets seed itself"),
        (["model.num_cells=[4]"], {}, "can't change once"),
        (["groups.blue.lr=1"], {}, "no group 'blue'"),
        (["experiment.lr=1"], {"score": "wins"}, "has no metric wins"),
        (["experiment.on_policy_n_envs_per_worker=2"], {"adopt": True}, "can't be adopted"),
        (["experiment.lr=1"], {}, "no checkpoint yet"),
        (["task.max_steps=8"], {"score": "loss/red"}, "doesn't measure loss/red"),
    ],
)
def test_what_cant_be_tried_is_refused_and_leaves_nothing(home, overrides, options, words):
    run = stored_run("old", [{"return/red": 1, "loss/red": 1}])
    with pytest.raises(MarltuiError, match=words):
        start_trial(run, overrides, **options)
    assert [path.name for path in home.iterdir()] == ["old"]


def test_longer_episodes_are_no_gain_and_a_larger_batch_gets_the_same_frames(start_run):
    wages = [*game("Wages"), "task.kwargs.length=99", "experiment.max_n_iters=1"]
    run = start_run(*wages, "algorithm=ippo", "experiment.final_episodes=0")
    run_frames = wait_for(lambda: run.status().state.ended and run.status().frames)
    change = ["task.max_steps=8", "experiment.on_policy_collected_frames_per_batch=80"]
    *_, trial = watch(start_trial(run, change, iterations=4, seeds=2, adopt=True))
    assert (trial.verdict, trial.adopted, trial.notes) == ("unclear", False, [])
    assert (trial.baseline, trial.difference, trial.episodes) == (4, 0, 100)
    assert [find_run(name).status().frames - run_frames for name in trial.runs] == [80] * 4
    assert run.config()["task"]["max_steps"] == 4


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((20, 6000, 6000), (20, 20)),
        ((20, 6000, 30000), (20, 4)),
        ((20, 6000, 1000), (20, 120)),
        ((1, 6000, 30000), (5, 1)),
        ((20, 6000, 7000), (21, 18)),
        ((1, 6000, 10000), (5, 3)),
        ((200, 6000, 6006), (201, 200)),
    ],
)
def test_both_sides_get_the_same_frames(given, expected):
    assert equal_iterations(*given) == expected


def test_both_sides_are_scored_over_the_same_frames():
    def fork(name, batch):
        """Each batch's return is the mean of the numbers of its frames."""
        returns = [start + batch / 2 for start in range(0, 1500, batch)]
        size = f"experiment.on_policy_collected_frames_per_batch={batch}"
        run = scored_run(name, returns, *TINY, size, frames=batch)
        return run.status().model_copy(update={"frames": 1500})

    about = {"run": "", "checkpoint": "", "iteration": 0, "iterations": 15, "overrides": []}
    trial = Trial(name="t", score=Score(key="return/red", mode="max"), runs=[], **about)
    assert TrialScores(trial).pairs([fork("a", 100), fork("b", 500)]) == [(1000, 1000)]


@pytest.mark.parametrize(
    ("change", "key", "alters"),
    [
        ("task.max_steps=8", "return/agent", True),
        ("task.kwargs.num_landmarks=1", "eval_team_return", True),
        ("groups.agent.plays=random", "return/adversary", True),
        ("experiment.evaluation_deterministic_actions=false", "eval_return/agent", True),
        ("experiment.exploration_eps_end=0", "return/agent", True),
        ("experiment.exploration_eps_end=0", "eval_return/agent", False),
        ("task.label=other", "return/agent", False),
        ("groups.agent.lr=1", "return/agent", False),
    ],
)
def test_which_changes_alter_the_game(change, key, alters):
    config = compose(TINY)
    changed = amend(config.plain(), [change], forking=True)
    assert (game_of(config, key) != game_of(changed, key)) == alters


SAMPLING = "experiment.evaluation_deterministic_actions=false"


@pytest.mark.parametrize(
    ("own", "change", "key"),
    [
        (DUEL, "groups.blue.plays=random", "return/red"),
        ([*DUEL, "groups.blue.plays=random"], "groups.blue.plays=past", "return/red"),
        ([*DUEL, SAMPLING], "experiment.evaluation_deterministic_actions=true", "return/red"),
        ([*game("Cue"), "groups.agent.plays=past"], "task.max_steps=1", "return/agent"),
        ([*game("Duel"), SAMPLING], "task.max_steps=9", "return_vs_random/agent"),
    ],
)
def test_the_same_policy_scores_the_same_whatever_game_it_trained_in(own, change, key):
    trainer = make_trainer(*own, "experiment.on_policy_collected_frames_per_batch=128")
    iterate(trainer)
    old = checkpointed("old", trainer)
    trainer.config = amend(trainer.config.plain(), [change], forking=True)
    if change == "groups.blue.plays=random":  # it would have stopped learning
        for weight in trainer.algorithms["blue"].policy.weights:
            weight.detach().neg_()
    [result] = score_pairs([(old.path, checkpointed("new", trainer).path)], key, 20)
    assert result["scores"][0] == result["scores"][1] is not None
