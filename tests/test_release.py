"""What the releases stored and offered still works. `stored/make.py` recorded it."""

import inspect
import json
import math
import os
import pkgutil
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torch
import typer
import yaml
from safetensors.torch import load_file

import marltui
from marltui.cli.app import app
from marltui.config.composing.compose import compose
from marltui.config.composing.validation import validate
from marltui.config.dotted import flattened
from marltui.config.reading.migration import CORRECTIONS
from marltui.config.sections import catalog
from marltui.policy import load_policy
from marltui.reports.variants import settings_of
from marltui.runs.home import find_run
from tests import support
from tests.support import learning_only

STORED = Path(__file__).parent / "stored"
INTERFACE = json.loads((STORED / "7eb8ce9" / "interface.json").read_text())
# The changelog's upgrade table has these.
REMOVED = {
    *CORRECTIONS, "prefer_continuous", "--always-mask", "minibatch_advantage", "num_feature_dims",
    "compile", "checkpoint_at_end", "restore_file", "restore_map_location",
}  # fmt: skip


@pytest.fixture
def unpack(home, monkeypatch):
    """Returns each run's rows, as the release gave them after resuming it up to iteration 6."""
    monkeypatch.setenv("PYTHONPATH", str(STORED / "80ac300"), prepend=os.pathsep)  # has an env
    monkeypatch.syspath_prepend(STORED / "80ac300")
    monkeypatch.setenv("TESTS_PATCH", str(STORED / "released_draws.py"))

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
    """Within rounding, since the processor may be another. Newer metrics are left aside.

    A run that gets a correction plays its next batch as it would have, and then learns otherwise.
    """
    assert run.wait()["state"] == "finished"
    rows = run.metrics()
    assert len(rows) == len(released) == 6
    if run.id == "early":  # whose envs now take their starts from the pool in another order
        rows, released = rows[-1:], [{"info/agents/age": released[-1]["info/agents/age"]}]
    elif corrections_of(run):
        assert all(math.isfinite(value) for value in rows[-1].values())
        played = ("return/", "episode_length", "ppo/")
        first = {k: x for k, x in released[2].items() if k.startswith(played)}
        first = {k: x for k, x in first.items() if k[:4] != "ppo/" or k.endswith("_variance")}
        assert first
        rows, released = rows[2:3], [first]
    for row, expected in zip(rows, map(learning_only, released), strict=True):
        # The measure of agreement has a random stream of its own.
        expected = {k: x for k, x in expected.items() if not k.startswith(("agreement", "sharing"))}
        assert {key: row.get(key) for key in expected} == pytest.approx(expected, 1e-2, 1e-4)


def corrections_of(run):
    said = " ".join(x["message"] for x in run.events() if "today's corrections" in x["message"])
    return [key for key, words in CORRECTIONS.items() if words in said]


@pytest.mark.parametrize(
    "case",
    [
        *(f"80ac300/{x}" for x in ("off_policy", "recurrent", "steered", "dico", "own_env")),
        *(f"7eb8ce9/{x}" for x in ("compiled", "two_groups", "own_code", "opponents", "steered")),
        "7eb8ce9/unequal",  # which that release's own `eval` failed on
    ],
)
def test_a_stored_run_opens_scores_the_same_and_goes_on(unpack, case):
    release, kind = case.split("/")
    returns = json.loads((STORED / release / "returns.json").read_text()).get(kind)
    for name, released in unpack(case).items():
        run = marltui.Run(name)
        status, before = run.status(), run.metrics()
        assert (status["state"], status["error"]) == ("finished", None)
        assert before == released[: status["iteration"]]
        agents = [agent for group in status["groups"].values() for agent in group["agents"]]
        assert {*load_policy(name).agents} == {*agents} - played_for(status)
        scores = flattened(run.evaluate(episodes=5)["groups"])
        assert returns is None or scores == pytest.approx(flattened(returns[name]), abs=1e-5)

        run.resume("experiment.max_n_iters=6", "experiment.final_episodes=0")
        assert_goes_on_as_released(run, released)
        assert release == "80ac300" or corrections_of(run) in ([], ["other_groups"])


def test_a_centralised_critic_gets_outputs_for_each_agent_and_a_fork_says_so(unpack):
    unpack("80ac300/off_policy")
    parent = marltui.Run("maddpg")
    (fork := parent.fork("experiment.max_n_iters=3", "experiment.lr=0")).wait()
    assert corrections_of(fork) == ["per_agent_values", "relative_noise"]
    key = "groups/agents/modules/critic/weights/l1.stacked.module.mlp.2.weight"
    old, new = (
        load_file(f"{run.status()['checkpoints'][-1]['path']}/tensors.safetensors")[key]
        for run in (parent, fork)
    )
    assert new.equal(torch.cat([old, old], 1))


@pytest.mark.parametrize("case", ["80ac300/steered", "7eb8ce9/two_groups"])
def test_a_critics_inputs_from_other_groups_start_with_weights_of_0(unpack, case):
    widened = 0
    for name in unpack(case):
        parent = marltui.Run(name)
        more = f"experiment.max_n_iters={parent.status()['iteration'] + 1}"
        (fork := parent.fork(more, "experiment.lr=0", "experiment.critic_lr=0")).wait()
        old, new = (
            load_file(f"{run.status()['checkpoints'][-1]['path']}/tensors.safetensors")
            for run in (parent, fork)
        )
        for key in (x for x in old if re.search(r"critic/weights/.*l1.*mlp\.0\.weight", x)):
            had = old[key].shape[-1]
            assert new[key][..., :had].equal(old[key])
            assert not new[key][..., had:].any()
            widened += new[key].shape[-1] > had
        # Replay is written anew with the others' columns, and so can be read again.
        fork.resume(f"experiment.max_n_iters={fork.status()['iteration'] + 1}")
        assert fork.wait()["state"] == "finished"
    assert widened


def test_a_stored_config_launches_as_it_was_and_its_run_is_not_pooled_with_that(unpack, home):
    unpack("80ac300/steered")
    config = compose([], home / "steered" / "launch.yaml")
    assert (config.tuned, config.experiment.normalize_observations) == ([], False)
    assert (config.experiment.compile_env, config.experiment.keep_undo_num) == (False, None)
    assert config == validate(find_run("steered").launch_config())
    assert settings_of(find_run("steered"))["per_agent_values"] is False


def test_what_format_1_said_with_keys_that_are_gone_still_holds(unpack, home):
    unpack("7eb8ce9/steered")
    stored = yaml.safe_load((file := home / "steered" / "launch.yaml").read_text())
    stored["algorithm"] = {"name": "maddpg", "prefer_continuous": True, "relative_noise": False}
    stored["experiment"]["prefer_continuous_actions"] = False
    file.write_text(yaml.safe_dump(stored))
    assert compose([], file).continuous_actions

    progress = json.loads((file := home / "steered" / "learner.json").read_text())
    overrides = ["algorithm.preserve_values=false", "experiment.lr=0.5"]
    progress["changes"].append(
        {"iteration": 2, "command": {"name": "resume", "overrides": overrides}}
    )
    file.write_text(json.dumps(progress))
    assert find_run("steered").progress().changes[-1].command.overrides == overrides[1:]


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


def test_a_stored_search_follows_a_winner_that_was_renamed_by_hand(unpack, home):
    unpack("7eb8ce9/search")
    winner = support.marltui_json("search", "--name", "rates")["best"]["run"]
    study = json.loads((path := home / ".studies" / "rates" / "study.json").read_text())
    del study["format_version"], study["study"]["identities"]
    path.write_text(json.dumps(study))
    (home / winner).rename(home / "winner")
    assert support.marltui_json("search", "--name", "rates")["best"]["run"] == "winner"


def test_a_stored_opponent_stays_itself_when_another_run_takes_its_name(unpack, home):
    def played(run, *overrides):
        return run.evaluate(overrides=["task.shape_agent_rew=true", *overrides])["metrics"]

    unpack("7eb8ce9/opponents")
    hunter, prey = marltui.Run("hunter"), marltui.Run("prey")
    identity, before = prey.status()["identity"], played(hunter)
    prey.remove()
    (again := marltui.launch("seed=1", config=home / "pool" / "launch.yaml", name="prey")).wait()
    assert again.status()["checkpoints"][-1]["id"] == "0001-i2"

    relaunched = marltui.launch(config=hunter.path / "launch.yaml")
    fork = hunter.fork("experiment.max_n_iters=2")
    for run in (hunter, relaunched, fork):
        run.wait()
        assert f"prey@0001-i2+{identity}" in run.config()["groups"]["agent"]["plays"]
    assert played(hunter) == played(fork) == before
    assert played(hunter, "groups.agent.plays=prey@0001-i2") != before


def test_a_stored_copy_of_credentials_is_closed_by_a_resume(unpack, home):
    unpack("7eb8ce9/own_code")
    [copy] = home.glob("own-code/code/*/")
    (copy / ".env").write_text("TOKEN=made-up")
    (run := marltui.Run("own-code")).resume("experiment.max_n_iters=3", same_code=True)
    run.wait()
    assert (copy / ".env").stat().st_mode & 0o777 == 0o600


def test_a_run_on_a_faulty_kernel_isnt_pooled_with_a_new_one(unpack, home):
    unpack("7eb8ce9/compiled")
    marltui.launch("seed=1", config=home / "navigation" / "launch.yaml", name="new").wait()
    variants = support.marltui_json("compare", "navigation", "new")["variants"]
    assert [each["label"] for each in variants] == ["simulator=0.2.0", "as launched"]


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
    assert_goes_on_as_released(runs[0], released[runs[0].id])
    for run in runs[1:]:  # these had yet to train, and do so as a new run would
        assert run.wait()["iteration"] == 6
        assert [row["frames"] for row in run.metrics()] == [x["frames"] for x in released[run.id]]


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
    assert flags.items() >= {k: x for k, x in released["flags"].items() if k not in REMOVED}.items()
    added = [x for x in parameters if x not in arguments and x.opts[0] not in released["flags"]]
    assert not any(each.required for each in added)


def test_config_options_keep_their_keys():
    for choice, keys in INTERFACE["config"].items():
        assert flattened(catalog.read_option(*choice.split("="))).keys() >= {*keys} - REMOVED, (
            choice
        )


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
        kept = {field for field in fields if field.rpartition(".")[2] not in REMOVED}
        assert kept - paths_in(support.marltui_json(*line.split())) == set(), line
