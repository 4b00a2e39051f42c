"""Each algorithm's own defaults."""

import pytest
import yaml

from marltui.config.checks.notices import notices
from marltui.config.composing.compose import compose
from marltui.config.dotted import flattened
from marltui.config.sections import catalog
from marltui.config.sections.algorithms import ALGORITHMS
from marltui.config.sections.experiment import PER_GROUP
from marltui.errors import UsageError
from marltui.reports.variants import into_variants
from tests.support import EXAMPLES

BASE = "experiment=base_experiment"
WAREHOUSE = ["algorithm=qmix", "task=rware/warehouse"]


def test_what_was_chosen_is_said_and_gives_the_same_config_when_it_is_typed():
    config = compose(WAREHOUSE)
    assert (config.experiment.polyak_tau, config.experiment.normalize_rewards) == (0.02, True)
    assert "experiment.gamma=auto" in notices(config)[0]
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


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_task_or_a_model_changes_nothing_but_itself(algorithm):
    usual = flattened(compose([f"algorithm={algorithm}"]).plain())
    tasks = ["lbf/foraging", "mamujoco/hopper_3x1", "pettingzoo/simple_spread"]
    models = ["gru", "gnn", f"{EXAMPLES}/beacons.py:Looker"]
    for section, options in {"task": tasks, "model": models, "critic_model": models}.items():
        for option in options:
            own = flattened(compose([f"algorithm={algorithm}", f"{section}={option}"]).plain())
            changed = {key.partition(".")[0] for key in usual if own.get(key) != usual[key]}
            assert changed - {"tuned"} == {section}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_defaults_are_the_papers_and_base_experiment_is_benchmarls(algorithm):
    own, theirs = (compose([f"algorithm={algorithm}", *x]) for x in ([], [BASE]))
    assert own.experiment.critics_see_all_groups > theirs.experiment.critics_see_all_groups
    assert own.experiment.off_policy_n_steps == 1
    assert own.experiment.share_policy_params == (algorithm not in ("happo", "mappo_lagrangian"))
    if algorithm == "maddpg":
        assert (own.algorithm.own_q, theirs.algorithm.own_q) == (True, False)


def test_happo_is_unshared_in_a_group_of_its_own_too():
    assert compose(["groups.a.algorithm=happo"]).experiment.share_policy_params == {"a": False}
    given = ["groups.a.algorithm=happo", "experiment.share_policy_params=true"]
    assert compose(given).experiment.share_policy_params is True


def test_a_file_gets_the_defaults_however_many_keys_it_gives(tmp_path):
    given = compose([*WAREHOUSE, "tuned=false"]).plain()["experiment"]
    del given["gamma"]
    (file := tmp_path / "mine.yaml").write_text(yaml.safe_dump({"experiment": given}))
    assert compose(WAREHOUSE, file).experiment.gamma == "auto"


@pytest.mark.parametrize("task", ["vmas/simple_tag", "pettingzoo/simple_tag", "lbf/foraging"])
@pytest.mark.parametrize(("run", "own"), [("mappo", "qmix"), ("iql", "ippo"), ("mappo", "masac")])
def test_a_groups_own_algorithm_gets_what_a_run_of_it_would(task, run, own):
    given = [f"task={task}", "experiment.polyak_tau=0.3"]
    config = compose([*given, f"algorithm={run}", f"groups.a.algorithm={own}"])
    assert config.for_group("b").experiment == compose([*given, f"algorithm={run}"]).experiment

    def settings(config):
        experiment = config.experiment.model_dump(include=set(PER_GROUP))
        experiment["critic_lr"] = experiment["critic_lr"] or experiment["lr"]
        return config.algorithm, config.model, config.critic_model, experiment

    assert settings(config.for_group("a")) == settings(compose([*given, f"algorithm={own}"]))


@pytest.mark.parametrize(
    ("algorithm", "unread"), [("mappo", ["off_policy_"]), ("qmix", ["on_policy_", "critic_"])]
)
def test_the_launch_names_no_setting_that_its_algorithm_doesnt_read(algorithm, unread):
    config = compose([f"algorithm={algorithm}", "task=mamujoco/half_cheetah_2x3"])
    assert not any(word in notices(config)[0] for word in unread)


def test_a_config_that_is_launched_again_lists_only_what_still_holds(tmp_path):
    first = compose(WAREHOUSE)
    (file := tmp_path / "config.yaml").write_text(yaml.safe_dump(first.plain()))
    again = compose(["experiment.gamma=0.5"], file)
    assert set(first.tuned) - set(again.tuned) == {"experiment.gamma=auto"}


@pytest.mark.parametrize(
    "others",
    [["algorithm=mappo"], ["task=vmas/balance"], ["algorithm=iql", "experiment.gamma=0.99"]],
)
def test_a_stored_config_is_tuned_afresh_for_another_algorithm_or_task(tmp_path, others):
    first = [*WAREHOUSE, "experiment.lr=0.007"]
    (file := tmp_path / "config.yaml").write_text(yaml.safe_dump(compose(first).plain()))
    assert compose(others, file) == compose([*first, *others])


def test_every_key_of_the_defaults_is_some_runs():
    known = {
        key for name in ALGORITHMS for key in flattened(compose([f"algorithm={name}"]).plain())
    }
    known |= flattened(compose(["model=gru", "critic_model=gru"]).plain()).keys()
    defaults = catalog.read_file("algorithms")
    assert defaults.keys() >= ALGORITHMS.keys()
    assert {key for own in defaults.values() for key in own} <= known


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
