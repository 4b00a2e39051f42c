from tests.cli.support import marltui, marltui_json
from tests.support import TINY


def sharing_of(status):
    return {name: group["share_policy_params"] for name, group in status["groups"].items()}


def test_a_run_is_steered_from_launch_to_removal(home):
    assert marltui("launch", *TINY, "--name", "steered", "--detach").stdout == "steered\n"
    marltui("wait", "steered", "--iteration", 2)
    assert "is live" in marltui("rm", "steered", "--yes", expect=1).stderr

    marltui("pause", "steered")
    saved_at = marltui_json("checkpoint", "steered")["iteration"]
    marltui("share", "steered", "off")
    marltui("wait", "steered", "--iteration", saved_at + 1, "--timeout", 0.5, expect=3)
    status = marltui_json("status", "steered")
    assert (status["state"], status["iteration"]) == ("paused", saved_at)
    assert sharing_of(status) == {"adversary": False, "agent": False}
    assert [saved["iteration"] for saved in status["checkpoints"]] == [
        saved_at
    ] * 2  # and one to undo

    assert "Did you mean agent?" in marltui("share", "st", "on", "--group", "agnt", expect=1).stderr
    assert "Stop the run" in marltui("resume", "st", "experiment.lr=1", expect=1).stderr
    marltui("share", "steered", "on", "--group", "agent")
    marltui("resume", "steered")
    marltui("wait", "steered", "--iteration", saved_at + 1)

    marltui("stop", "steered")
    status = marltui_json("status", "steered")
    assert (status["state"], status["pid"]) == ("stopped", None)
    assert status["checkpoints"][-1]["iteration"] == status["iteration"]
    assert "is stopped" in marltui("pause", "steered", expect=1).stderr
    assert "short of" in marltui("wait", "steered", "--iteration", 10**6, expect=1).stderr

    marltui("resume", "steered")
    status = marltui_json("status", "steered")
    assert status["state"] == "running"
    assert sharing_of(status) == {"adversary": False, "agent": True}

    marltui("kill", "steered")
    assert "--yes" in marltui("rm", "steered", expect=1).stderr
    marltui("rm", "steered", "--yes")
    assert list(home.iterdir()) == []


def test_a_pause_is_answered_inside_an_iteration_that_would_take_hours(start_run):
    run = start_run("experiment.on_policy_n_minibatch_iters=10_000_000", iterations=0)
    answer = marltui_json("pause", run.id)
    assert (answer["kind"], answer["iteration"]) == ("applied", 0)
    assert run.status().state == "paused"
