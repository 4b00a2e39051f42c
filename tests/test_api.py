"""Steering real runs, through the Python API."""

import pytest
import torch
import yaml

import marltui
from marltui.policy import load_policy
from tests.support import NO_IDS, TINY, learning_only, marltui_json
from tests.support import marltui as command_line


def history(run):
    return list(map(learning_only, run.metrics()))


def step(run):
    """Let a paused run get at least one iteration further."""
    iteration = run.status()["iteration"]
    run.resume()
    run.wait(iteration + 1)
    run.pause()


def sharing(run):
    return run.status()["groups"]["adversary"]["share_policy_params"]


def test_a_run_steered_through_five_changes_and_its_replay_have_the_same_metrics(tmp_path):
    run = marltui.launch(*TINY, "experiment.evaluation_interval=32")
    run.pause()
    for act in (
        lambda: run.share("off"),
        lambda: run.set("experiment.lr=1e-2", "algorithm.entropy_coef=0.1", group="adversary"),
        lambda: run.freeze("agent"),
        lambda: run.share("adversary_0,adversary_1/adversary_2"),
    ):
        step(run)
        act()
    step(run)
    run.set(f"experiment.max_n_iters={run.status()['iteration'] + 4}")
    run.resume()
    assert len(run.wait()["changes"]) == 5

    (tmp_path / "replay.yaml").write_text(command_line("config", run.id, "--replay").stdout)
    assert yaml.safe_load((tmp_path / "replay.yaml").read_text()) == run.config(replay=True)
    replay = marltui.launch(config=tmp_path / "replay.yaml")
    replay.wait()
    assert history(replay) == history(run)
    assert history(run)[-1]["snd/adversary"] > 0


def test_rollback_undoes_changes_one_by_one_and_keeps_the_abandoned_stretch():
    run = marltui.launch(*TINY)
    run.pause()
    split_at = run.share("off", group="adversary")["iteration"]
    step(run)
    changed_at = run.set("experiment.lr=0.1")["iteration"]
    step(run)
    tip = run.checkpoint()["iteration"]
    abandoned = history(run)

    first = run.rollback()
    assert first["iteration"] == changed_at
    assert (run.config()["experiment"]["lr"], sharing(run)) == (1e-3, False)
    assert run.rollback()["iteration"] == split_at
    assert history(run) == abandoned[:split_at]
    assert (sharing(run), run.status()["state"]) == (True, "paused")
    with pytest.raises(marltui.MarltuiError, match="no live change to undo"):
        run.rollback()
    cut = marltui_json("metrics", run.id, "--abandoned")
    assert [row["iteration"] for row in cut] == list(range(split_at + 1, tip + 1))

    step(run)
    assert sharing(run) is True
    run.rollback(first["details"]["undo"])
    assert (history(run), run.config()["experiment"]["lr"]) == (abandoned, 0.1)


def test_a_change_outlives_a_kill_and_a_stopped_run_takes_changes_too():
    run = marltui.launch(*TINY, NO_IDS)
    run.wait(1)
    changed_at = run.share("off", group="adversary")["iteration"]
    run.kill()
    fork = run.fork("experiment.max_n_iters=1")
    assert fork.wait()["groups"]["adversary"]["share_policy_params"] is False
    assert fork.config()["experiment"]["share_policy_params"] == {"adversary": False, "agent": True}
    assert run.resume()["iteration"] == changed_at
    assert sharing(run) is False
    run.wait(changed_at + 2)
    stopped_at = run.stop()["iteration"]

    preview = marltui_json("share", run.id, "on", "--dry-run")["groups"]["adversary"]
    assert (preview["parameters_before"], preview["parameters_after"]) == (3 * 340, 340)
    assert preview["snd"] == run.metrics("snd/*")[-1]["snd/adversary"] > 0
    answer = marltui_json("share", run.id, "on", "--merge", "agent=adversary_1")
    moved = answer["details"]["moved"]["adversary"]
    assert moved["adversary_1"] == pytest.approx(0, abs=1e-6)
    assert moved["adversary_0"] > 1e-5
    status = run.status()
    assert (status["state"], status["iteration"], sharing(run)) == ("stopped", stopped_at, True)

    before, after = (load_policy(run.id, each["id"]) for each in status["checkpoints"][-2:])
    seen = torch.randn(5, 16)
    assert not torch.equal(before.outputs("adversary_0", seen), before.outputs("adversary_1", seen))
    torch.testing.assert_close(after.act("adversary_0", seen), before.act("adversary_1", seen))
    assert after.act("agent_0", torch.randn(5, 14)).shape == (5, 2)


def test_a_fork_inherits_the_history_takes_overrides_and_outlives_its_parent():
    keep_all = ["experiment.checkpoint_interval=32", "experiment.keep_checkpoints_num=null"]
    parent = marltui.launch(*TINY, *keep_all, "experiment.max_n_iters=4", name="parent")
    parent.wait()
    expected = history(parent)
    refusal = command_line("set", "parent", "experiment.gamma=0.5", expect=1).stderr
    assert "marltui fork parent experiment.gamma=0.5" in refusal
    assert "Did you mean" in command_line("set", "parent", "experiment.lrr=1", expect=2).stderr
    assert (
        "don't fit"
        in command_line("fork", "parent", "--at", 2, "task.num_landmarks=1", expect=2).stderr
    )

    twin = parent.fork(at=2)
    twin.wait()
    assert history(twin) == expected
    overrides = ["experiment.share_policy_params=false", "experiment.gamma=0.5", "seed=1"]
    command_line("fork", "parent", "--at", 2, "--name", "child", *overrides, "--wait")
    parent.remove()

    child = marltui.Run("child")
    child.resume("experiment.max_n_iters=5")
    child.wait()
    assert history(child)[:2] == expected[:2]
    assert [row["snd/adversary"] > 0 for row in history(child)] == [False, False, True, True, True]
    assert child.config()["experiment"]["gamma"] == 0.5
    assert {run.id for run in marltui.list_runs()} == {"child", twin.id}
