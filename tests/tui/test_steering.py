"""The real dashboard, against a real learner."""

import os

import psutil
import pytest
import torch
from PIL import Image, ImageSequence

from marltui.config.composing.compose import amend
from marltui.learner.checkpoints.serialization import load_state
from marltui.learner.jobs.playback import STEP_MILLISECONDS
from marltui.runs.home import find_run
from marltui.runs.trust import needs_trust
from tests.learner.support import assert_identical, steps_of, trainer_for
from tests.support import game, until
from tests.tui.support import dashboard, press, screen_text, see

SHORT = ["experiment.max_n_iters=1", "experiment.final_episodes=0"]


def restored(run, checkpoint):
    trainer = trainer_for(amend(run.config(), []))
    trainer.load_state_dict(load_state(checkpoint.path))
    return trainer


async def test_pause_checkpoint_unshare_one_group_and_resume(start_run):
    run = start_run(iterations=2)
    async with dashboard(run) as app:
        await see(app, "● running")
        await press(app, "p")
        await see(app, "‖ paused")
        await press(app, "c")
        await see(app, "applied checkpoint: saved 0001")
        await press(app, "s")
        await see(app, "adversary is shared")
        await press(app, "enter")
        await see(app, "adversary now unshared")
        await press(app, "c")
        await see(app, "applied checkpoint: saved 0003")
        switched_at = run.status().iteration
        await press(app, "p")
        await until(lambda: run.status().iteration >= switched_at + 3)
        await press(app, "c")
        await see(app, "applied checkpoint: saved 0004")
        app.session.press("q")
    assert run.status().state == "running"

    before, after, later = (
        restored(run, saved) for saved in run.checkpoints.saved() if saved.reason == "manual"
    )
    assert before.iteration == after.iteration
    assert [after.algorithms[name].sharing for name in ("adversary", "agent")] == [False, True]
    for part in ("policy", "critic"):
        assert_identical(
            *(each.algorithms["agent"].modules[part].state_dict() for each in (after, before))
        )

    batch = steps_of(before, "adversary")
    old, new = (
        each.algorithms["adversary"].distribution(batch).heads["action"] for each in (before, after)
    )
    torch.testing.assert_close((new.loc, new.scale), (old.loc, old.scale))

    for copied, trained in zip(
        *(t.algorithms["adversary"].policy.weights for t in (after, later)), strict=True
    ):
        assert len(copied.unique(dim=0)) == 1
        assert len(trained.unique(dim=0)) == 3


@pytest.mark.fresh_processes
async def test_a_command_is_pending_for_every_viewer_until_it_is_answered(start_run):
    run = start_run()
    learner = psutil.Process(run.status().pid)
    async with dashboard(run) as acting, dashboard(run, read_only=True) as watching:
        await see(acting, "running")
        await see(watching, "running")
        await press(watching, "c")
        await see(watching, "Read-only")

        learner.suspend()
        await press(acting, "c")
        await see(acting, "pending checkpoint")
        await see(watching, "pending    checkpoint")
        await press(watching, "3")  # on the overview, findings soon push the answer out of sight
        await see(watching, "pending    checkpoint")
        learner.resume()
        await see(watching, "applied    checkpoint")
        assert "pending" not in screen_text(watching)
        assert len(run.checkpoints.saved()) == 1

        await press(acting, "K", "escape", "T")
        await see(acting, "Stop tiny?")
        await press(acting, "enter")
        await see(acting, "■ stopped")
        assert run.checkpoints.newest().reason == "stop"
        await press(acting, "c")
        await see(acting, "refused checkpoint: the run is stopped")
        await press(acting, "p")
        await see(acting, "applied resume: running from checkpoint 0002")


async def test_editing_merging_undoing_and_forking_by_key(start_run):
    run = start_run("experiment.share_policy_params=false")
    async with dashboard(run) as app:
        await see(app, "running")
        await press(app, "p", "2")
        await see(app, "3 adversary_2")
        await press(app, "e", "tab", *"0.25", "enter")
        await see(app, "applied set experiment.lr=0.25 for adversary")
        await press(app, "e", *"experiment.gamma=0.5", "enter")
        await see(app, "This would do it: marltui fork")

        await press(app, "s")
        await see(app, "1,404 to 468 parameters")
        await press(app, "up", "tab", *["backspace"] * 12)
        await see(app, "leaves out adversary_2")
        await press(app, "enter", *",adversary_2")
        await see(app, "Merge by mean")
        await press(app, "enter")
        await see(app, "applied share adversary_0/adversary_1,adversary_2")
        await app.session.screen.refresh()
        await press(app, "u")
        await see(app, "before share")
        await press(app, "enter")
        await see(app, "applied rollback")
        assert run.status().groups["adversary"].share_policy_params is False

        await press(app, "F")
        await see(app, "now frozen")
        await press(app, "f", *"experiment.gamma=0.5", "enter")
        await see(app, "fork: this is")
        await see(app, "● running")
        fork = find_run("last")
    assert fork.config()["experiment"]["gamma"] == 0.5
    assert fork.config()["groups"]["adversary"]["lr"] == 0.25


async def test_a_checkpoint_is_scored_and_watched_and_its_episode_saved(
    start_run, monkeypatch, tmp_path
):
    run = start_run(*SHORT, "experiment.evaluation_episodes=2", iterations=2)
    monkeypatch.chdir(tmp_path)
    async with dashboard(run) as app:
        await press(app, "v")
        await see(app, "scored 0001-i1 over 2 episodes: adversary")
        assert "Evaluated" in screen_text(app)
        await press(app, "w")
        await see(app, " of 4  1×")
        await press(app, "g", " ", "right", "S")
        await see(app, "step 2 of 4  held")
        assert "▀" in screen_text(app)
        await see(app, "saved ")
    with Image.open(tmp_path / "tiny-0001-i1-seed0.gif") as gif:
        assert (gif.format, gif.size) == ("GIF", (400, 400))
        # A new policy hardly moves, and frames that are alike are saved as a longer one.
        durations = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
    assert sum(durations) == 4 * STEP_MILLISECONDS


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a run to another user")
async def test_watching_another_users_code_asks_first(start_run):
    run = start_run(*game("Cue"), *SHORT)
    await until(lambda: run.status().state.ended)
    os.chown(run.path, 4242, -1)
    async with dashboard(run) as app:
        await see(app, "finished")
        await press(app, "w")
        await see(app, "Trust tiny?")
        await press(app, "escape")
        assert needs_trust(run)
        await press(app, "w", "enter")
        await until(lambda: not needs_trust(run))
