"""The runs in `stored/` are never made anew: every later version must open and resume them."""

import json
import shutil
from pathlib import Path

import safetensors.torch
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import marltui
from marltui.errors import MarltuiError
from marltui.health.doctor import examine
from marltui.policy import load_policy
from marltui.runs.history.metrics import MetricReader
from marltui.runs.home import all_runs
from marltui.runs.migrations.folder import FORMAT_VERSION
from marltui.runs.run import Run
from tests import support

STORED = Path(__file__).parent / "stored"
FILES = sorted(
    str(path.relative_to(STORED / "format-1"))
    for path in (STORED / "format-1").rglob("*")
    if path.is_file()
)


def copy_of(home, name="old"):
    return Run(shutil.copytree(STORED / "format-1", home / name, dirs_exist_ok=True))


def test_a_stored_run_opens_whole_and_resumes(home):
    run = marltui.Run(copy_of(home).path)
    status, before = run.status(), run.metrics()
    assert (status["state"], status["iteration"], len(before)) == ("finished", 4, 4)
    assert status["groups"]["agents"]["share_policy_params"] is False
    assert [saved["iteration"] for saved in status["checkpoints"]] == [2, 4]

    tensors = safetensors.torch.load_file(
        f"{status['checkpoints'][-1]['path']}/tensors.safetensors"
    )
    policy = load_policy(run.path)._seats["agent_0"][0].policy.network.state_dict()
    stored = {name: tensors[f"groups/agents/modules/policy/weights/{name}"] for name in policy}
    torch.testing.assert_close(dict(policy), stored, rtol=0, atol=0)

    provenance = run.path / "provenance.json"
    provenance.write_text(provenance.read_text().replace("2.13.0+cpu", "2.0"))
    assert "afresh" not in run.resume("experiment.max_n_iters=6")["message"]
    assert run.wait()["iteration"] == 6
    assert run.metrics()[:4] == before
    assert json.loads((run.path / "run.json").read_text())["format_version"] == FORMAT_VERSION
    assert run.status()["identity"] == status["identity"]
    notices = [event["message"] for event in run.events() if event["kind"] == "notice"]
    assert any(f"torch from 2.0 to {torch.__version__}" in notice for notice in notices)


def test_a_damaged_checkpoint_is_named_and_the_run_goes_on_from_the_one_before(home):
    run = copy_of(home)
    with (run.checkpoints.newest().path / "tensors.safetensors").open("r+b") as file:
        file.seek(-100, 2)
        file.write(b"rot")
    assert "is damaged" in support.marltui("eval", "old", expect=1).stderr
    assert "is damaged" in support.marltui("fork", "old", expect=1).stderr
    resumed = support.marltui("resume", "old")
    assert "tensors.safetensors of checkpoint 0002-i4 is damaged" in resumed.stderr
    assert "from checkpoint 0001-i2" in resumed.stdout
    status = marltui.Run("old").wait()
    assert (status["iteration"], status["groups"]["agents"]["share_policy_params"]) == (4, False)


def test_a_history_that_lost_its_rows_still_resumes(home):
    run = copy_of(home)
    (run.metrics_path / "0" / "0.bin").write_bytes(b"")
    marltui.Run("old").resume("experiment.max_n_iters=5")
    assert marltui.Run("old").wait()["iteration"] == 5


def test_a_newer_format_is_refused_plainly(home):
    manifest = copy_of(home).path / "run.json"
    manifest.write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    for command in ("resume", "metrics", "doctor", "fork"):
        assert "Upgrade marltui" in support.marltui(command, "old", expect=1).stderr


def test_looking_at_a_run_executes_none_of_its_code(home, tmp_path):
    run, mark = copy_of(home), tmp_path / "executed"
    (code := tmp_path / "theirs.py").write_text(f"open({str(mark)!r}, 'w')")
    config = run.config()
    config["model"] = {"name": "custom", "module": f"{code}:Model"}
    run.write_config(config)
    for command in ("status", "events", "logs", "metrics", "doctor", "config"):
        support.marltui(command, "old")
    (run.path / "config.yaml").write_text(f"!!python/object/apply:open [{mark}, w]")
    assert "config.yaml is damaged" in support.marltui("config", "old", expect=1).stderr
    assert not mark.exists()


@settings(
    max_examples=150,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    name=st.sampled_from([name for name in FILES if not name.endswith(".bin")])
    | st.sampled_from(FILES),
    share=st.floats(0, 1, exclude_max=True),
)
def test_any_truncation_opens_or_is_named_and_hides_no_other_run(home, name, share):
    if not home.exists():
        copy_of(home), copy_of(home, name="sound")
    run, whole = Run(home / "old"), (home / "sound" / name).read_bytes()
    (file := run.path / name).write_bytes(whole[: int(share * len(whole))])
    try:
        reports = {each.id: each.report() for each in all_runs()}
        assert reports["sound"]["state"] == "finished"
        assert reports["old"]["state"] == "finished" or str(file) in reports["old"]["error"]
        assert complaints(run) <= {f"{file} is damaged."}

        newest, damaged = run.checkpoints.newest_whole()
        assert damaged == ([file] if name.startswith("checkpoints/0002") else [])
        assert newest.iteration == (2 if damaged else 4)
    finally:
        file.write_bytes(whole)


def complaints(run):
    found = set()
    for read in (
        run.config,
        run.launch_config,
        run.provenance,
        run.events.read,
        lambda: list(MetricReader(run.metrics_path).rows()),
        lambda: examine(run),
    ):
        try:
            read()
        except MarltuiError as error:
            found.add(str(error))
    return found
