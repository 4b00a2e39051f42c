"""A study goes on when its home, its project or its runs move, or else says why not."""

import json
import shutil
import time
from pathlib import Path

import pytest

import marltui as api
from marltui.client.labels import rename, tag
from marltui.client.studies import watch
from marltui.runs.home import find_run
from marltui.runs.state.checkpoints import Score
from marltui.runs.studies import StudyFolder, Trial
from marltui.studies import controller
from marltui.studies.start_search import report, start_search
from marltui.studies.start_trial import start_trial
from tests.learner.algorithms.test_games import BRISK
from tests.reports.support import scored_sweep
from tests.support import DUEL, SMALL_BATCHES, TINY, game, marltui, marltui_json, stored_run
from tests.test_kept_code import PROJECT, wages

BRIEF = ["experiment.final_episodes=0"]


def searched(overrides, file=None, **options):
    """The folder of a search over rates that has ended, and what `search --json` prints of it."""
    overrides = [*overrides, "experiment.lr=interval(0.001,0.01)"]
    *_, search = watch(folder := start_search(overrides, file, name="rates", confirm=0, **options))
    return folder, report(folder, search)


def test_a_trial_in_a_copied_home_changes_the_copy(start_run, home, monkeypatch):
    run = start_run(*game("Game"), "experiment.max_n_iters=1", *BRIEF)
    api.Run("tiny").wait()
    forks = scored_sweep("tiny.try1", ([], [0, 1, 0, 1.01]))
    for fork in forks:
        fork.write_manifest(fork.manifest().model_copy(update={"created": time.time()}))
        fork.write_progress(fork.progress().model_copy(update={"frames": 200}))
    trial = Trial(
        name="tiny.try1",
        score=Score(key="return/red", mode="max"),
        run="",
        checkpoint="",
        iteration=0,
        iterations=2,
        overrides=["experiment.share_policy_params=false"],
        runs=[fork.id for fork in forks],
        adopt=True,
    )
    trial.refer_to(run)
    StudyFolder(trial.name).path.mkdir(parents=True)
    study = trial.model_dump()
    as_released = study | {"run": str(run.path), "run_identity": None, "identities": {}}

    for version, stored in enumerate([as_released, study], 1):
        copy = shutil.copytree(home, home.with_name(f"copy-{version}"))
        content = json.dumps({"format_version": version, "study": stored})
        (copy / ".studies" / trial.name / "study.json").write_text(content)
        monkeypatch.setenv("MARLTUI_HOME", str(copy))
        *_, ended = watch(StudyFolder(trial.name))
        assert (ended.verdict, ended.adopted) == ("better", True)
        assert find_run("tiny").status().groups["agent"].share_policy_params is False
        assert run.status().groups["agent"].share_policy_params is True


def test_forks_that_the_user_has_taken_up_outlive_their_trial(start_run):
    subject = start_run(*game("Game"), "experiment.max_n_iters=1", *BRIEF)
    api.Run("tiny").wait()
    *_, trial = watch(start_trial(subject, ["experiment.lr=0"], iterations=1, seeds=2))
    forks = trial.runs
    tag([find_run(forks[0])], ["paper"], [])
    api.Run(forks[1]).resume("experiment.max_n_iters=1")
    api.Run(forks[1]).wait()
    api.Run("tiny").remove()
    assert [run.id for run in api.list_runs()] == forks[:2]


def test_a_search_needs_nothing_of_its_project_its_source_or_its_runs_names(tmp_path, monkeypatch):
    files = PROJECT | {
        "conf/config.yaml": "task: {name: pettingzoo/custom, env: '../quarry/env.py:Mine'}",
        "conf/size/small.yaml": "# @package _global_\nmodel: {num_cells: [4]}",
    }
    for name, text in files.items():
        (path := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    monkeypatch.chdir(tmp_path / "project")
    given = ["size=small", *SMALL_BATCHES, "experiment.max_n_iters=1", *BRIEF]
    api.launch(*given, config="conf/config.yaml", name="source").wait()
    _, first = searched([*given, "init_from=source"], Path("conf/config.yaml"), trials=1)

    monkeypatch.chdir(tmp_path)
    Path("project").rename("moved")
    api.Run("source").remove()
    rename(find_run(first["best"]["run"]), "winner")
    stranger = stored_run("rates-001")
    later = marltui_json("search", "--name", "rates", "--trials", 2)
    assert [(x["run"], x["state"]) for x in later["trials"]] == [
        ("winner", "finished"),
        ("rates-002", "finished"),
    ]
    assert stranger.status().task == "vmas/simple_tag"
    assert later["best"]["run"] == "winner"

    (best := api.launch(config=later["config"])).wait()
    for run in (best, api.Run("rates-002")):
        assert (wages(run), run.config()["model"]["num_cells"]) == ([1.5], [4])
        assert any("miner in source@0001-i1" in x["message"] for x in run.events())


def test_a_controller_that_cant_go_on_says_why_and_ends(monkeypatch):
    given = [*TINY, *game("Game"), "experiment.max_n_iters=1", *BRIEF]
    folder, _ = searched(given, trials=1)
    folder.best_path.unlink()
    folder.best_path.mkdir()
    folder.write(folder.read().model_copy(update={"state": "running"}))
    folder.change_request(dispatcher="this test")
    monkeypatch.setattr(controller, "POLL_SECONDS", 0)  # or it would retry for half a minute
    controller.control(folder, "this test")
    assert "IsADirectoryError" in marltui("wait", "rates", expect=1).stderr
    assert "Traceback" in folder.log_path.read_text()
    assert json.loads((folder.path / "study.json").read_text())["study"]["state"] == "failed"
    assert not folder.has_controller()


def test_a_search_judges_opposed_groups_against_random_players():
    rivals = [*TINY, *BRISK, *DUEL, "experiment.max_n_iters=10"]
    _, found = searched(rivals, trials=2)
    assert found["metric"] == "eval_team_return_vs_random"
    last = api.Run(found["best"]["run"]).metrics()[-1]
    sides = [last[f"eval_return_vs_random/{side}"] for side in ("red", "blue")]
    assert found["best"]["score"] == pytest.approx(sum(sides))
