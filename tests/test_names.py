"""A name never stands for the wrong run."""

import shutil

import pytest

import marltui as api
from marltui.errors import MarltuiError
from marltui.runs.home import all_runs
from tests.support import TINY, marltui, marltui_json, stored_run

ONE = [*TINY, "experiment.max_n_iters=1"]


@pytest.mark.parametrize(
    "line",
    [
        "rm exp1 --yes",
        "rm na --yes",
        "rm exp10 exp1 --yes",
        "gc exp1 --also newest --yes",
        "kill exp1",
        "stop na",
        "rollback exp1",
        "rename exp1 other",
        "note na words",
        "try exp1 --cancel",
        "launch init_from=exp1",
        "launch groups.agent.plays=exp1@3",
    ],
)
def test_whatever_deletes_ends_or_overwrites_takes_whole_names(line):
    stored_run("exp10")
    for run in map(stored_run, ("nan-0", "nan-1")):
        run.write_manifest(run.manifest().model_copy(update={"sweep": "nan"}))
    said = " ".join(marltui(*line.split(), expect=2).stderr.split())
    assert f"takes a whole name. Did you mean {'nan' if ' na' in line else 'exp10'}?" in said
    assert [(x.id, x.labels().note) for x in all_runs()] == [
        (name, None) for name in ("exp10", "nan-0", "nan-1")
    ]


def test_python_reads_by_a_prefix_and_removes_only_by_a_whole_name():
    stored_run("exp10")
    for run in (api.Run("exp1"), *api.list_runs("exp1")):
        assert run.status()["id"] == "exp10"
        for act in (run.remove, run.kill):
            with pytest.raises(MarltuiError, match="whole name"):
                act()
    api.list_runs("exp1", "exp10")[0].remove()
    assert all_runs() == []


def test_a_handle_follows_its_run_and_not_its_name():
    stored_run("a")
    handle = api.Run("a")
    marltui("rename", "a", "b")
    stored_run("a")
    handle.remove()
    assert [run.id for run in all_runs()] == ["a"]
    other = api.Run("a")
    marltui("rm", "a", "--yes")
    stored_run("a")
    with pytest.raises(MarltuiError, match="another run has its name"):
        other.remove()


def test_an_opponent_that_was_trained_anew_is_the_one_that_is_played(home):
    def against(name, *overrides):
        return api.Run(name).evaluate(overrides=overrides, episodes=4)["metrics"]

    shaped = "task.shape_agent_rew=true"
    api.launch(*ONE, shaped, name="opp").wait()
    fixed_inputs = "experiment.normalize_observations=false"  # or a fork's hunters would change
    (
        hunter := api.launch(*ONE, shaped, fixed_inputs, "groups.agent.plays=opp", name="hunter")
    ).wait()
    old, reference = against("hunter"), hunter.config()["groups"]["agent"]["plays"]
    api.Run("opp").remove()
    assert against("hunter", "groups.agent.plays=opp@0001-i1") == old
    api.launch(*ONE, shaped, "seed=1", name="opp").wait()
    new = against("hunter", "groups.agent.plays=opp")
    assert old == against("hunter", f"groups.agent.plays={reference}") != new

    fork = hunter.fork("groups.agent.plays=opp", "experiment.max_n_iters=2", "experiment.lr=0")
    fork.wait()
    assert against(fork.id) == new
    assert len(marltui_json("compare", "hunter", fork.id)["variants"]) == 2
    shutil.rmtree(home / "hunter")
    stored_run("hunter")
    assert fork.status()["parent"].startswith("hunter+")


def test_loggers_leave_another_runs_folder_alone(tmp_path):
    logged = [*ONE, "experiment.loggers=[csv]", f"experiment.save_folder={tmp_path / 'out'}"]
    (run := api.launch(*logged, name="a")).wait()
    before = {x: x.read_bytes() for x in tmp_path.glob("out/a/scalars/*")}
    run.remove()
    identity = api.launch(*logged, "seed=1", name="a").wait()["identity"]
    assert {x: x.read_bytes() for x in tmp_path.glob("out/a/scalars/*")} == before
    assert len([*tmp_path.glob(f"out/a+{identity}/scalars/*")]) == len(before) > 0
