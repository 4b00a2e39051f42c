"""A change to a run whose last iterations have no checkpoint."""

import pytest

import marltui
from marltui.errors import MarltuiError
from tests.support import TINY, game, learning_only


def test_it_keeps_the_history_and_the_failure_until_the_run_is_resumed(tmp_path):
    (fault := tmp_path / "fault").touch()
    given = [*TINY[1:], *game("Brittle"), f"task.kwargs.fault={fault}", "experiment.max_n_iters=10"]
    given += [
        "experiment.checkpoint_interval=80",
        "schedule=[{iteration:7,freeze:true,group:agent}]",
    ]
    run = marltui.launch(*given)
    with pytest.raises(MarltuiError, match="worn out"):
        run.wait()
    before, rows = run.status(), run.metrics()
    assert (before["iteration"], before["saved_iteration"]) == (8, 5)

    run.set("experiment.score=frames")
    run.set("experiment.lr=0.125")
    after = run.status()
    for key in ("state", "error", "iteration", "frames", "saved_iteration", "findings"):
        assert after[key] == before[key], key
    for key in ("last_return", "return_trend"):
        assert after["groups"]["agent"][key] == before["groups"]["agent"][key]
    assert (run.metrics(), after["score"]["value"]) == (rows, 8 * 16)
    assert [each["iteration"] for each in after["changes"]] == [5, 5, 7]
    assert after["checkpoints"][-1]["score"]["value"] == 4 * 16  # the mean of its own last three
    assert not any(each["abandoned"] for each in after["checkpoints"])

    fault.unlink()
    run.resume()
    status = run.wait()
    assert (status["state"], run.config()["experiment"]["lr"]) == ("finished", 0.125)
    assert [each["iteration"] for each in status["changes"]] == [5, 5, 7]
    assert [row["iteration"] for row in run.metrics()] == [*range(1, 11)]
    assert [*map(learning_only, run.metrics()[:5])] == [*map(learning_only, rows[:5])]


def test_a_killed_run_keeps_its_history_through_a_change_and_a_rollback_cuts_it():
    run = marltui.launch(*TINY[1:], *game("Game"), "experiment.max_n_frames=1e9")
    run.wait(iteration=1)
    run.stop()
    saved = run.status()["iteration"]
    run.resume()  # so that the history is in a later segment than the checkpoint
    run.wait(iteration=saved + 3)
    run.kill()
    before, rows = run.status(), run.metrics()

    run.share(False)
    after = run.status()
    assert (after["state"], after["iteration"], run.metrics()) == (
        "stopped",
        before["iteration"],
        rows,
    )
    assert not any(each["abandoned"] for each in after["checkpoints"])
    run.rollback()
    status = run.status()
    assert (status["iteration"], len(run.metrics())) == (saved, saved)
    assert status["groups"]["agent"]["share_policy_params"] is True
