"""The real dashboard, against a real learner."""

import psutil
import torch

from marltui.config.compose import amend
from marltui.learner.serialization import load_state
from marltui.runs.home import find_run
from marltui.tui.app import Dashboard
from tests.learner.support import assert_identical, steps_of, trainer_for
from tests.support import until
from tests.tui.support import screen_text, see


def restored(run, checkpoint):
    trainer = trainer_for(amend(run.config(), []))
    trainer.load_state_dict(load_state(checkpoint.path))
    return trainer


async def test_pause_checkpoint_unshare_one_group_and_resume(start_run):
    run = start_run(iterations=2)
    app = Dashboard(run)
    async with app.run_test(size=(80, 24)) as pilot:
        await see(app, "● running")
        await pilot.press("p")
        await see(app, "‖ paused")
        await pilot.press("c")
        await see(app, "applied checkpoint: saved 0001")
        await pilot.press("s")
        await see(app, "adversary is shared")
        await pilot.press("enter")
        await see(app, "adversary now unshared")
        await pilot.press("c")
        await see(app, "applied checkpoint: saved 0003")
        switched_at = run.status().iteration
        await pilot.press("p")
        await until(lambda: run.status().iteration >= switched_at + 3)
        await pilot.press("c")
        await see(app, "applied checkpoint: saved 0004")
        await pilot.press("q")
    assert run.status().state == "running"

    before, after, later = (
        restored(run, saved) for saved in run.checkpoints.saved() if saved.reason == "manual"
    )
    assert before.iteration == after.iteration
    assert [after.groups[name].sharing for name in ("adversary", "agent")] == [False, True]
    for part in ("policy", "critic"):
        assert_identical(
            *(each.groups["agent"].modules[part].state_dict() for each in (after, before))
        )

    batch = steps_of(before, "adversary")
    old, new = (
        each.groups["adversary"].distribution(batch).heads["action"] for each in (before, after)
    )
    torch.testing.assert_close((new.loc, new.scale), (old.loc, old.scale))

    for copied, trained in zip(
        *(t.groups["adversary"].policy.weights for t in (after, later)), strict=True
    ):
        assert len(copied.unique(dim=0)) == 1
        assert len(trained.unique(dim=0)) == 3


async def test_a_command_is_pending_for_every_viewer_until_it_is_answered(start_run):
    run = start_run()
    learner = psutil.Process(run.status().pid)
    acting, watching = Dashboard(run), Dashboard(run, read_only=True)
    async with acting.run_test(size=(80, 24)) as actor, watching.run_test(size=(80, 24)) as watcher:
        await see(acting, "running")
        await see(watching, "running")
        await watcher.press("c")
        await see(watching, "Read-only")

        learner.suspend()
        await actor.press("c")
        await see(acting, "pending checkpoint")
        await see(watching, "pending    checkpoint")
        learner.resume()
        await see(watching, "applied    checkpoint")
        assert "pending" not in screen_text(watching)
        assert len(run.checkpoints.saved()) == 1

        await actor.press("K", "escape", "T")
        await see(acting, "Stop tiny?")
        await actor.press("enter")
        await see(acting, "■ stopped")
        assert run.checkpoints.newest().reason == "stop"
        await actor.press("c")
        await see(acting, "refused checkpoint: the run is stopped")
        await actor.press("p")
        await see(acting, "applied resume: running from checkpoint 0002")


async def test_editing_merging_undoing_and_forking_by_key(start_run):
    run = start_run("experiment.share_policy_params=false")
    app = Dashboard(run)
    async with app.run_test(size=(80, 24)) as pilot:
        await see(app, "running")
        await pilot.press("p", "2")
        await see(app, "3 adversary_2")
        await pilot.press("e", "tab", *"0.25", "enter")
        await see(app, "applied set experiment.lr=0.25 for adversary")
        await pilot.press("e", *"experiment.gamma=0.5", "enter")
        await see(app, "This would do it: marltui fork")

        await pilot.press("s")
        await see(app, "1,020 to 340 parameters")
        await pilot.press("up", "tab", *["backspace"] * 12)
        await see(app, "leaves out adversary_2")
        await pilot.press("enter", *",adversary_2")
        await see(app, "Merge by mean")
        await pilot.press("enter")
        await see(app, "applied share adversary_0/adversary_1,adversary_2")
        await until(lambda: len(app.screen.target.changes) == 2)
        await pilot.press("u")
        await see(app, "before share")
        await pilot.press("enter")
        await see(app, "applied rollback")
        assert run.status().groups["adversary"].share_policy_params is False

        await pilot.press("F")
        await see(app, "now frozen")
        await pilot.press("f", *"experiment.gamma=0.5", "enter")
        await see(app, "fork: this is")
        await see(app, "● running")
        fork = find_run("last")
    assert fork.config()["experiment"]["gamma"] == 0.5
    assert fork.config()["groups"]["adversary"]["lr"] == 0.25
