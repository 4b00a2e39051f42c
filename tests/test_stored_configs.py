"""A launch from a run's stored config takes that run's code, and so do runs added to a sweep."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import marltui as api
from marltui.client.append import append_to_sweep
from marltui.client.stored_config import compose_stored, origin_of
from marltui.errors import UsageError
from marltui.runs.home import find_run, runs_of
from tests.projects import BY_FILE, BY_MODULE, OWN, make_project, pay, wage_of
from tests.support import EXAMPLES, TINY, marltui, marltui_json
from tests.test_release import unpack  # noqa: F401


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := make_project(tmp_path / "project"))
    return folder


@pytest.fixture
def sbatch(tmp_path, monkeypatch):
    """Keeps each script that is submitted, and starts nothing."""
    (folder := tmp_path / "bin").mkdir()
    keep = f'cp "$1" {folder}/script\necho Submitted batch job 7'
    for name, script in {"sbatch": keep, "srun": "", "squeue": "", "scancel": ""}.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return folder / "script"


@pytest.mark.parametrize("env", [BY_FILE, BY_MODULE])
def test_a_stored_config_trains_on_its_runs_code_unless_told_otherwise(project, home, env):
    marltui("launch", *OWN, env, "--name", "first")
    (saved := project.parent / "saved.yaml").write_text(marltui("config", "first").stdout)
    pay(project, 2.0)

    said = marltui("launch", "--config", home / "first/config.yaml", "--name", "same").stderr
    assert "It takes the code that first kept. Your files differ: terms.py." in said
    assert "--new-code" in said
    said = marltui("launch", "--config", saved, "--new-code", "--name", "new").stderr
    assert "as it is now, which differs from that of first in terms.py." in said

    os.chdir(project.parent)
    shutil.rmtree(project)
    marltui("launch", "-m", "--config", saved, "seed=1", "--name", "gone")
    assert [*map(wage_of, ("first", "same", "new", "gone-0"))] == [1.5, 1.5, 2.5, 1.5]
    assert find_run("gone-0").code.launched().id == find_run("first").code.launched().id


def test_each_form_of_a_config_leads_to_the_code_that_went_with_it(project, home):
    (run := api.launch(*OWN, BY_FILE, name="first")).wait()
    pay(project, 2.0)
    run.resume("experiment.max_n_iters=2")
    run.wait()
    old = find_run("first").code.launched().id
    [new] = {copy.id for copy in find_run("first").code.copies()} - {old}
    replay = marltui("config", "first", "--replay")
    assert "took other at iteration 1" in replay.stderr
    Path("replay.yaml").write_text(replay.stdout)
    Path("present.json").write_text(marltui("config", "first", "--json").stdout)
    shutil.copy(run.path / "launch.yaml", "copied.yaml")
    Path("own.yaml").write_text("task: {name: vmas/custom, env: works.py}")
    marltui("rename", "first", "renamed")

    files = [home / "renamed/launch.yaml", "replay.yaml", "copied.yaml"]
    files += [home / "renamed/config.yaml", "present.json"]
    assert [origin_of(Path(x), False).copy.id for x in files] == [old] * 3 + [new] * 2
    assert origin_of(Path("own.yaml"), False) is None
    assert "took new code at iteration 1" in marltui("rerun", "renamed", expect=1).stderr

    api.Run("renamed").remove()
    with pytest.raises(UsageError, match="your code isn't what that ran"):
        origin_of(Path("replay.yaml"), False)
    assert origin_of(Path("replay.yaml"), True) is None
    pay(project, 1.0)
    assert origin_of(Path("replay.yaml"), False) is None


def test_an_override_adds_its_own_code_to_the_runs(project, home):
    api.launch(*OWN, BY_FILE, name="first").wait()
    pay(project, 2.0)
    shutil.copy(EXAMPLES / "plateau.py", project.parent)
    more = ["callbacks=[../plateau.py:Plateau]", "--name", "more"]
    said = marltui("launch", "--config", home / "first/launch.yaml", *more).stderr
    assert "Taken as it is now, since that lacks it: ../plateau.py." in said
    assert wage_of("more") == 1.5


def test_a_released_run_whose_own_algorithm_is_gone_is_composed_from_its_copy(unpack, home):  # noqa: F811
    unpack("7eb8ce9/own_code")
    config, origin = compose_stored(
        ["algorithm.smoothness=0.25"], home / "own-code/config.yaml", False
    )
    assert (config.algorithm.smoothness, origin.copy.id) == (0.25, "1eb78b288e1c")


def test_appending_adds_only_what_is_new_with_the_sweeps_code(project):
    given = ["launch", "-m", *OWN, BY_MODULE, "--name", "s"]
    marltui(*given, "seed=0")
    pay(project, 2.0)
    done = marltui(*given, "seed=0,1,1", "--append")
    assert "Left out, since s has them already: s-0." in done.stderr
    assert "It takes the code that s-0 kept. Your files differ: terms.py." in done.stderr
    assert [(x["id"], x["swept"]) for x in marltui_json("status", "s")][1:] == [("s-1", ["seed=1"])]
    assert wage_of("s-1") == 1.5
    assert marltui_json(*given, "seed=1", "--append") == []
    assert "takes -m" in marltui("launch", "--name", "s", "--append", expect=2).stderr
    assert "no sweep t" in marltui("launch", "-m", "--name", "t", "--append", expect=2).stderr


def test_appending_on_slurm_goes_on_with_the_arrays_indices(sbatch, home):
    given = [*TINY, "launcher=slurm"]
    api.sweep(*given, "seed=range(9)", name="s")
    runs, _ = append_to_sweep("s", [*given, "seed=range(12)"], None)
    assert [(x.id, x.config()["seed"], x.lifecycle().job) for x in runs] == [
        (f"s-{n}", n, f"7_{n}") for n in (9, 10, 11)
    ]
    assert "#SBATCH --array=9-11%3\n" in sbatch.read_text()
    assert [run.id for run in runs_of("s")] == [f"s-{n}" for n in range(12)]

    # The task with index 11 finds its run, and leaves because that was cancelled.
    marltui("kill", "s-11")
    task = [sys.executable, "-m", "marltui.supervisor.slurm", home / "s-9", "3"]
    names = {"SLURM_JOB_ID": "9", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "11"}
    assert f"{home / 's-9'} 3" in sbatch.read_text()
    assert subprocess.run(task, env=os.environ | names, timeout=60).returncode == 0

    [one], notes = append_to_sweep("s", [*given, "seed=0", "experiment.lr=0.5"], None)
    assert (one.id, one.lifecycle().job) == ("s-12", "7")
    assert one.manifest().swept == ["seed=0", "experiment.lr=0.5"]
    assert notes == ["New to s, besides any seed: experiment.lr."]


def test_added_runs_start_from_the_checkpoint_that_their_sweep_got(unpack, sbatch):  # noqa: F811
    unpack("7eb8ce9/opponents")
    given = [*TINY, "launcher=slurm", "init_from=prey"]
    [first] = api.sweep(*given, "seed=0", name="s")
    api.Run("prey").remove()
    [added], _ = append_to_sweep("s", [*given, "seed=0,1"], None)
    assert added.config() == first.config() | {"seed": 1}


def test_a_search_and_a_plan_take_a_stored_configs_code_too(unpack, home):  # noqa: F811
    unpack("7eb8ce9/own_code")
    given = ["--config", home / "own-code/config.yaml"]
    assert [*marltui_json("plan", *given)["groups"]] == ["agents"]
    ranges = ["experiment.lr=interval(0.001,0.01)", "--trials", 1, "--confirm", 0]
    best = marltui_json("search", *given, *ranges)
    assert find_run(best["best"]["run"]).code.launched().id == "1eb78b288e1c"
    assert origin_of(Path(best["config"]), False).copy.id == "1eb78b288e1c"


def test_appending_to_a_released_sweep_knows_its_runs(unpack, home):  # noqa: F811
    unpack("80ac300/sweep")
    typed = [x for x in find_run("sweep-0").manifest().command_line if "=" in x]
    assert append_to_sweep("sweep", [*typed, "tuned=false"], None).runs == []
