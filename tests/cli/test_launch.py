from itertools import groupby

import pytest

from marltui.runs.home import find_run
from tests.cli.support import marltui_json
from tests.support import TINY, learning_only, marltui


def test_a_run_trains_to_its_end_and_reports_in_the_documented_shapes():
    filmed = ["experiment.render=true", "experiment.evaluation_interval=48"]
    late = "schedule=[{iteration:9,share:false}]"
    done = marltui("launch", *TINY, "experiment.max_n_iters=3", late, *filmed)
    assert (find_run("last").path / "episodes" / "i3.gif").read_bytes().startswith(b"GIF")
    assert "iteration 3/3" in done.stdout
    assert done.stderr.count("before its schedule's 9") == 1

    status = marltui_json("status", "last")
    assert marltui_json("ls") == [status]
    assert (status["state"], status["iteration"], status["frames"]) == ("finished", 3, 48)
    assert (status["pid"], status["error"]) == (None, None)
    adversary = status["groups"]["adversary"]
    assert adversary["agents"] == ["adversary_0", "adversary_1", "adversary_2"]
    assert adversary["share_policy_params"] is True
    assert adversary["policy_parameters"] == (16 + 8 + 1) * 16 + (16 + 1) * 4
    assert [saved["iteration"] for saved in status["checkpoints"]] == [3]

    rows = marltui_json("metrics", "last")
    assert [(row["iteration"], row["frames"]) for row in rows] == [(1, 16), (2, 32), (3, 48)]
    assert {"time", "fps", "memory/rss", "return/agent/agent_0", "grad_norm/agent"} < set(rows[0])
    kinds = [event["kind"] for event in marltui_json("events", "last")]
    assert [kind for kind, _ in groupby(kinds)] == ["started", "notice", "checkpoint", "finished"]
    assert kinds.count("checkpoint") == 1
    assert "reached its end" in marltui("resume", "last", expect=1).stderr


def test_a_moved_run_resumes_into_the_unbroken_runs_history(tmp_path):
    common = [
        *TINY,
        "task.max_steps=6",
        "experiment.create_json=true",
        "experiment.final_episodes=0",
    ]
    marltui("launch", *common, "experiment.max_n_iters=4", "--name", "unbroken", "--detach")
    marltui("launch", *common, "experiment.max_n_iters=2", "--name", "halves", "--wait")
    moved = find_run("halves").path.rename(tmp_path / "moved here")
    marltui("resume", moved, "experiment.max_n_iters=4")
    marltui("wait", moved, "unbroken")

    halves, unbroken = (marltui_json("metrics", run) for run in (moved, "unbroken"))
    assert len(halves) == 4
    assert list(map(learning_only, halves)) == list(map(learning_only, unbroken))
    assert marltui("events", moved).stdout.count("experiment.create_json") == 1


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("experiment.gama=1", "Did you mean experiment.gamma?"),
        ("experiment.share_policy_params={adversery:false}", "Did you mean adversary?"),
    ],
    ids=["in the config", "in the learner"],
)
def test_a_fault_before_training_exits_2_and_leaves_no_run(override, message, home):
    assert message in marltui("launch", *TINY, override, "--detach", expect=2).stderr
    assert list(home.glob("*")) == []


def test_a_crash_leaves_the_run_failed_with_its_cause_in_one_line():
    overrides = ["experiment.lr=1e30", "experiment.checkpoint_interval=16"]
    done = marltui("launch", *TINY, *overrides, "--wait", expect=1)
    status = marltui_json("status", "last")
    assert (status["state"], status["checkpoints"]) == ("failed", [])
    assert "A NaN or an infinity first appeared in" in status["error"]
    assert "\n" not in status["error"]
    assert status["error"] in done.stderr
    assert status["error"] in marltui("status", "last").stdout
    assert "Traceback" in marltui("logs", "last").stdout
    marltui("wait", "last", expect=1)
