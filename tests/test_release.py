"""What the releases stored and offered still works. `stored/make.py` recorded it."""

import inspect
import json
import os
import pkgutil
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import typer

import marltui
from marltui.cli.app import app
from marltui.config import catalog
from marltui.config.dotted import flattened
from marltui.policy import load_policy
from tests import support
from tests.support import learning_only

STORED = Path(__file__).parent / "stored"
INTERFACE = json.loads((STORED / "7eb8ce9" / "interface.json").read_text())


@pytest.fixture
def unpack(home, monkeypatch):
    """Returns each run's rows, as the release gave them after resuming it up to iteration 6."""
    monkeypatch.setenv("PYTHONPATH", str(STORED / "80ac300"), prepend=os.pathsep)  # has an env
    monkeypatch.syspath_prepend(STORED / "80ac300")

    def unpacked(case):
        with tarfile.open(STORED / f"{case}.tar.xz") as archive:
            archive.extractall(home, filter="data")
        return json.loads((home / "afterwards.json").read_text())

    return unpacked


def played_for(status):
    groups = status["groups"].values()
    return {agent for x in groups if x["plays"] not in (None, "past") for agent in x["agents"]}


def started_from(folder, file):
    """The folder that it was started from is gone, so another takes its place."""
    text = re.sub('("working_directory": *)"[^"]*"', rf'\1"{folder}"', file.read_text())
    file.write_text(text)


def assert_goes_on_as_released(run, released):
    """Within rounding, since the processor may be another. Newer metrics are left aside."""
    assert run.wait()["state"] == "finished"
    rows = run.metrics()
    assert len(rows) == len(released) == 6
    for row, expected in zip(rows, map(learning_only, released), strict=True):
        assert {key: row.get(key) for key in expected} == pytest.approx(expected, 1e-2, 1e-4)


@pytest.mark.parametrize(
    "case",
    [
        *(f"80ac300/{x}" for x in ("off_policy", "recurrent", "steered", "dico", "own_env")),
        *(f"7eb8ce9/{x}" for x in ("compiled", "two_groups", "own_code", "opponents", "steered")),
        "7eb8ce9/unequal",
    ],
)
def test_a_stored_run_opens_and_goes_on_as_it_would_have(unpack, case):
    for name, released in unpack(case).items():
        run = marltui.Run(name)
        status, before = run.status(), run.metrics()
        assert (status["state"], status["error"]) == ("finished", None)
        assert before == released[: status["iteration"]]
        agents = [agent for group in status["groups"].values() for agent in group["agents"]]
        assert {*load_policy(name).agents} == {*agents} - played_for(status)

        run.resume("experiment.max_n_iters=6")
        assert_goes_on_as_released(run, released)


def test_a_stored_search_opens_and_is_extended(unpack, home, tmp_path):
    released = unpack("7eb8ce9/search")
    started_from(tmp_path, home / ".studies" / "rates" / "study.json")
    assert "best.yaml" in support.marltui("status", "rates").stdout
    search = support.marltui_json("search", "--name", "rates", "--trials", 3)
    assert [each["state"] for each in search["trials"]] == ["finished"] * 3
    assert search["trials"][0]["overrides"] == ["experiment.lr=0.0008136"]
    assert search["trials"][0]["score"] == pytest.approx(0.0201304)

    (run := marltui.Run("rates-000")).resume("experiment.max_n_iters=6")
    assert_goes_on_as_released(run, released[run.id])


def test_a_stored_trial_has_its_verdict_and_its_forks_go_on(unpack):
    released = unpack("7eb8ce9/trial")
    assert "unclear" in support.marltui("status", "tried.try1").stdout
    for run in map(marltui.Run, ("tried", "tried.try1-1")):
        run.resume("experiment.max_n_iters=6")
        assert_goes_on_as_released(run, released[run.id])


def test_a_stored_run_under_exec_goes_on_from_its_checkpoint(unpack, home, tmp_path):
    released = unpack("7eb8ce9/external")["external"]
    started_from(tmp_path, home / "external" / "run.json")
    run = marltui.Run("external")
    assert run.status()["state"] == "stopped"
    assert 2 <= len(before := run.metrics()) < len(released)
    run.resume()
    assert run.wait()["state"] == "finished"
    assert run.metrics()[: len(before)] == before
    assert [*map(learning_only, run.metrics())] == [*map(learning_only, released)]


@pytest.mark.parametrize("release", ["80ac300", "7eb8ce9"])
def test_a_stored_change_can_still_be_undone_and_replayed(unpack, release):
    unpack(f"{release}/steered")
    run = marltui.Run("steered")
    assert run.config(replay=True)["schedule"] == [
        {"iteration": 2, "share": False, "group": "adversary", "merge": "distill"},
        {"iteration": 2, "freeze": True, "group": "agent"},
    ]
    run.rollback()
    groups = run.status()["groups"]
    assert (groups["agent"]["frozen"], groups["adversary"]["share_policy_params"]) == (False, False)


def test_an_imported_run_opens_and_compares(unpack):
    unpack("80ac300/imported")
    run = marltui.Run("imported")
    assert (run.status()["state"], len(run.metrics())) == ("finished", 4)
    assert support.marltui_json("compare", "imported")["variants"][0]["runs"] == ["imported"]
    with pytest.raises(marltui.MarltuiError, match="was imported"):
        run.resume()


def test_a_queued_sweep_goes_on_once_it_is_resumed(unpack, home):
    released = unpack("80ac300/sweep")
    (home / ".queues" / "sweep@node-1.json").unlink()  # so its dispatcher is dead by any clock
    runs = marltui.list_runs("sweep")
    assert [run.status()["state"] for run in runs] == ["finished", "lost", "lost"]
    assert "Its queue on node-1 ended" in runs[1].status()["error"]
    support.marltui("resume", "sweep", "experiment.max_n_iters=6")
    for run in runs:
        assert_goes_on_as_released(run, released[run.id])


def test_a_slurm_job_that_was_submitted_finds_its_entry_module(unpack, home):
    unpack("80ac300/slurm")
    task = [sys.executable, "-P", "-u", "-m", "marltui.supervisor.slurm", str(home / "slurm"), "1"]
    subprocess.run(task, env=os.environ | {"SLURM_JOB_ID": "4242"}, check=True)
    status = marltui.Run("slurm").status()
    assert (status["state"], status["iteration"], status["job"]) == ("finished", 2, "4242")


@pytest.mark.parametrize("name", INTERFACE["commands"])
def test_commands_keep_their_arguments_and_flags(name):
    released, parameters = (
        INTERFACE["commands"][name],
        typer.main.get_command(app).commands[name].params,
    )
    arguments = [each for each in parameters if each.param_type_name == "argument"]
    flags = {flag: not x.is_flag for x in parameters for flag in x.opts if flag[0] == "-"}
    words = [(word, each.required) for each in arguments for word in each.metavar.split()]
    count = len(olds := " ".join(released["arguments"]).split())
    for old, (new, _) in zip(olds, words[:count], strict=True):
        assert new == f"{old}..." or {*new.split("|")} >= {*old.split("|")}
    assert not any(required for _, required in words[count:])
    assert flags.items() >= released["flags"].items()
    added = [x for x in parameters if x not in arguments and x.opts[0] not in released["flags"]]
    assert not any(each.required for each in added)


def test_config_options_keep_their_keys():
    for choice, keys in INTERFACE["config"].items():
        assert flattened(catalog.read_option(*choice.split("="))).keys() >= set(keys), choice


@pytest.mark.parametrize("name", INTERFACE["python"])
def test_python_functions_keep_their_parameters(name):
    released = INTERFACE["python"][name]
    now = [
        [x.name, x.kind.name, None if x.default is x.empty else repr(x.default)]
        for x in inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    ]
    by_position = [each for each in released if each[1] != "KEYWORD_ONLY"]
    assert now[: len(by_position)] == by_position
    assert all(each in now for each in released)
    assert all(each in released or each[2] is not None for each in now)


def paths_in(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in paths_in(item, f"{prefix}[]")}
    if isinstance(value, dict):
        return {path for key, x in value.items() for path in paths_in(x, f"{prefix}.{key}")}
    return {prefix}


def test_json_keeps_its_fields(unpack, tmp_path, monkeypatch):
    unpack("7eb8ce9/steered")
    monkeypatch.chdir(tmp_path)
    for line, fields in INTERFACE["json"].items():
        assert set(fields) - paths_in(support.marltui_json(*line.split())) == set(), line
