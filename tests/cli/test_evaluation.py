import csv

from marltui.runs.home import find_run
from tests.cli.support import marltui_json
from tests.support import EXAMPLES, SMALL_BATCHES, game, marltui


def test_a_users_env_and_model_train_resume_log_and_evaluate_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    overrides = [
        "task.env=beacons:Beacons",  # a module in the working directory
        "experiment.max_n_iters=4",
        "experiment.checkpoint_interval=200",
        "experiment.keep_checkpoints_num=null",
        "experiment.loggers=[csv]",
        "experiment.evaluation=false",
        "experiment.threads=1",
        "experiment.off_policy_n_optimizer_steps=20",  # so that one iteration isn't enough
    ]
    marltui("launch", "--config", "qmix_own_model.yaml", *overrides, "--name", "own")
    monkeypatch.chdir(tmp_path)
    assert "episodes start afresh" in marltui("resume", "own", "experiment.max_n_iters=12").stdout
    marltui("wait", "own")

    rows = marltui_json("metrics", "own")
    with (find_run("own").path / "scalars" / "return_agent.csv").open() as file:
        logged = [(int(iteration), float(value)) for iteration, value in csv.reader(file)]
    assert logged == [(row["iteration"], row["return/agent"]) for row in rows]

    newest = marltui_json("eval", "own", "--episodes", 7)
    agents = {f"agent_{number}": 5 for number in range(4)}
    assert newest["groups"] == {"agent": {"return": 5, "agents": agents}}
    first = marltui_json("eval", "own", "--at", 1, "--seed", 3)
    assert (first["checkpoint"], newest["iteration"]) == ("0001-i1", 12)
    assert first["groups"]["agent"]["return"] < 5
    assert "Did you mean 0001-i1" in marltui("eval", "own", "--at", "0001i1", expect=2).stderr


def test_workers_import_a_users_env_from_any_folder(tmp_path, monkeypatch):
    """This env's module needs no torch, which each worker would take seconds to import."""
    monkeypatch.chdir(EXAMPLES.parent / "tests" / "games")
    env = ["task=pettingzoo/custom", "task.env=pettingzoo_games:Game"]
    short = ["experiment.max_n_iters=1", "experiment.evaluation=false"]
    marltui("launch", *env, *SMALL_BATCHES, *short, "experiment.parallel_collection=true")
    monkeypatch.chdir(tmp_path)
    marltui("resume", "last", "experiment.max_n_iters=2")
    marltui_json("wait", "last")
    result = marltui_json("eval", "last", "--episodes", 2)
    assert (result["iteration"], result["groups"]["agent"]["return"]) == (2, 1)


def test_each_group_trains_with_its_own_algorithm_and_learning_rate():
    own = ["groups.late.algorithm=qmix", "groups.loser.algorithm=isac", "groups.early.lr=0"]
    short = ["experiment.max_n_iters=1", "experiment.final_episodes=0"]
    marltui("launch", *game("Rivals"), *SMALL_BATCHES, *own, *short)
    [row] = marltui_json("metrics", "last")
    assert {"loss/agents/objective", "loss/late/td", "loss/loser/alpha"} < set(row)
    assert row["update_ratio/early/policy"] == 0 < row["update_ratio/agents/policy"]
