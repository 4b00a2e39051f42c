"""`marltui try`, on real forks."""

import pytest

from marltui.client.studies import watch
from marltui.errors import MarltuiError
from marltui.reports.statistics import mean_difference, t_quantile
from marltui.runs.home import all_runs, find_run
from marltui.studies.start_trial import start_trial
from tests.learner.algorithms.test_games import BRISK
from tests.support import game, marltui, marltui_json, stored_run


@pytest.mark.parametrize(("degrees", "quantile"), [(1, 12.706), (3, 3.182), (30, 2.042)])
def test_students_quantiles_are_those_of_the_tables(degrees, quantile):
    assert t_quantile(degrees) == pytest.approx(quantile, abs=1e-3)


def test_the_interval_of_a_mean_difference():
    estimate = mean_difference([1, 2, 3, 6])
    assert (estimate.value, estimate.low) == (3, pytest.approx(3 - 3.182 * 1.080, abs=0.01))


def test_a_change_that_is_needed_is_better_and_adopted_and_forks_dont_pile_up(start_run):
    run = start_run(*BRISK, *game("Differ"), "task.max_steps=1", iterations=3)
    marltui("pause", "tiny")
    change = "experiment.share_policy_params=false"
    found = marltui_json("try", "last", change, "--iterations", "50", "--seeds", "2", "--adopt")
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
    ],
)
def test_what_cant_be_tried_is_refused_and_leaves_nothing(home, overrides, options, words):
    run = stored_run("old", [{"return/red": 1}])
    with pytest.raises(MarltuiError, match=words):
        start_trial(run, overrides, **options)
    assert [path.name for path in home.iterdir()] == ["old"]
