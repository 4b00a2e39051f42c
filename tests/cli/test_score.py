import marltui
from tests import support
from tests.support import SMALL_BATCHES, TINY, game
from tests.tui.support import after, dashboard, see


def test_the_best_evaluation_gets_a_checkpoint_that_is_kept():
    score = ["experiment.score=eval_team_return", "experiment.score_mode=min"]
    evaluating = ["experiment.evaluation_interval=32", "experiment.keep_checkpoints_num=1"]
    run = marltui.launch(
        *TINY, "task=vmas/simple_spread", *score, *evaluating, "experiment.max_n_iters=13"
    )
    status, rows = run.wait(), run.metrics("eval_team_return")
    scores = {row["iteration"]: row["eval_team_return"] for row in rows if len(row) > 1}
    best, last = status["checkpoints"]
    assert (best["iteration"], best["best_for"]) == (
        min(scores, key=scores.get),
        ["eval_team_return"],
    )
    assert (last["score"]["value"], last["best_for"]) == (None, [])
    assert status["score"] == {"key": "eval_team_return", "mode": "min", "value": scores[12]}


async def test_a_win_rate_is_the_score_everywhere_and_a_slip_in_its_key_is_named():
    slip = "experiment.score=final_info/agent/win"
    run = marltui.launch(*game("Reporting"), *SMALL_BATCHES, slip, "experiment.max_n_iters=2")
    run.wait()
    notices = [event["message"] for event in run.events() if event["kind"] == "notice"]
    [notice] = [message for message in notices if "final_info/agent/win" in message]
    assert notice.endswith("Did you mean final_info/agent/won?")

    run.set("experiment.score=final_info/agent/won")
    assert run.status()["score_trend"] == [0.5, 0.5]
    assert "final_info/agent/won 0.5" in support.marltui("ls").stdout
    async with dashboard(size=(120, 30)) as app:
        await see(app, "final_info/agent/won 0.5")
        await after(app, "enter")
        await see(app, "score: won 0.5")
