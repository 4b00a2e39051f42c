"""Defaults that depend on the algorithm and the task."""

import pytest
import yaml

from marltui.config import catalog
from marltui.config.algorithms import ALGORITHMS
from marltui.config.compose import compose
from marltui.config.dotted import flattened
from marltui.config.notices import notices
from marltui.config.validation import validate
from marltui.errors import UsageError
from marltui.reports.variants import into_variants
from tests.support import EXAMPLES

WAREHOUSE = ["algorithm=qmix", "task=rware/warehouse"]


def test_what_was_chosen_is_said_and_gives_the_same_config_when_it_is_typed():
    config = compose(WAREHOUSE)
    assert (config.experiment.gamma, compose().experiment.gamma) == (0.99, 0.9)
    assert "experiment.gamma=0.99" in notices(config)[0]
    assert compose([*WAREHOUSE, "tuned=false", *config.tuned]).plain() == config.plain() | {
        "tuned": []
    }


@pytest.mark.parametrize("override", ["experiment.gamma=0.9", "tuned=false"])
def test_the_user_wins(override):
    config = compose([*WAREHOUSE, override])
    assert config.experiment.gamma == 0.9
    assert not any("gamma" in each for each in config.tuned)


def test_base_experiment_keeps_its_meaning():
    config = compose([*WAREHOUSE, "experiment=base_experiment"])
    assert config.plain()["experiment"] == catalog.read_option("experiment", "base_experiment")
    assert config.plain()["algorithm"] == catalog.read_option("algorithm", "qmix")


def test_a_model_of_the_users_gets_the_envs_observations_as_they_are():
    experiment = compose([*WAREHOUSE, f"groups.a.model={EXAMPLES}/beacons.py:Looker"]).experiment
    assert not experiment.normalize_observations
    assert not experiment.observe_agent_id


def test_a_stored_config_gets_none_of_the_keys_that_it_lacks(tmp_path):
    stored = compose([*WAREHOUSE, "tuned=false"]).plain()
    del stored["tuned"], stored["experiment"]["normalize_rewards"], stored["algorithm"]["double_q"]
    (file := tmp_path / "config.yaml").write_text(yaml.safe_dump(stored))
    assert validate(stored) == compose([], file) == compose([*WAREHOUSE, "tuned=false"])


def test_a_config_that_is_launched_again_lists_only_what_still_holds(tmp_path):
    first = compose(WAREHOUSE)
    (file := tmp_path / "config.yaml").write_text(yaml.safe_dump(first.plain()))
    again = compose(["experiment.gamma=0.5"], file)
    assert set(first.tuned) - set(again.tuned) == {"experiment.gamma=0.99"}


@pytest.mark.parametrize(
    "others",
    [["algorithm=mappo"], ["task=vmas/balance"], ["algorithm=iql", "experiment.gamma=0.99"]],
)
def test_a_stored_config_is_tuned_afresh_for_another_algorithm_or_task(tmp_path, others):
    first = [*WAREHOUSE, "experiment.lr=0.007"]
    (file := tmp_path / "config.yaml").write_text(yaml.safe_dump(compose(first).plain()))
    assert compose(others, file) == compose([*first, *others])


def test_every_key_in_a_rule_is_some_runs():
    known = {
        key for name in ALGORITHMS for key in flattened(compose([f"algorithm={name}"]).plain())
    }
    assert {key for rule in catalog.read_file("tuned") for key in flattened(rule["set"])} <= known


def test_compare_names_runs_by_what_the_user_chose():
    runs = {
        "a": ["algorithm=qmix", "task=vmas/balance"],
        "b": WAREHOUSE,
        "c": ["algorithm=mappo", "task=lbf/foraging"],
        "d": [*WAREHOUSE, "experiment.gamma=0.5"],
    }
    variants = into_variants({name: flattened(compose(x).plain()) for name, x in runs.items()})
    assert {each.label: each.runs for each in variants} == {
        "algorithm=qmix": ["a", "b"],
        "algorithm=mappo": ["c"],
        "algorithm=qmix gamma=0.5": ["d"],
    }


@pytest.mark.parametrize("name", catalog.options("recipe"))
def test_a_recipe_is_a_config_that_overrides_go_on_top_of(name):
    config = compose([f"recipe={name}", "seed=7", "experiment.gamma=0.5"])
    assert name.endswith(config.algorithm.name)
    assert (config.seed, config.experiment.gamma) == (7, 0.5)


def test_a_recipe_is_refused_if_it_is_misspelt_or_comes_with_a_file(tmp_path):
    with pytest.raises(UsageError, match="spread_mappo"):
        compose(["recipe=spread_mapo"])
    with pytest.raises(UsageError, match="can't go with --config"):
        compose(["recipe=spread_mappo"], tmp_path / "mine.yaml")
