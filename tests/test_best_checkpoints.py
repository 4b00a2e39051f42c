"""What pruning and `gc` spare: each best that a user can come back to, and where a run finished."""

from dataclasses import replace

import pytest

from marltui.client.garbage import find_garbage
from marltui.config.commands import Resume, Rollback, Set, Stop
from marltui.config.composing.compose import compose
from marltui.runs.finishes import MOST_FINISHES
from marltui.runs.state.checkpoints import LATEST_PRIZED, best_of
from marltui.runs.state.records import Progress
from tests.learner.support import train_in_process
from tests.support import TINY, game, stored_run

EACH_ITERATION = ["experiment.checkpoint_interval=16", "experiment.keep_checkpoints_num=1"]
# Its last three returns are best after iteration 4.
PEAKED = [*TINY[1:], *game("Peaked"), *EACH_ITERATION, "experiment.max_n_iters=12"]
# Its evaluations are all alike within a stage, so only each stage's first gets a checkpoint.
BY_EVALUATION = ["experiment.score=eval_team_return", "experiment.evaluation_interval=32"]
BY_EVALUATION += ["experiment.checkpoint_interval=0"]


@pytest.fixture(autouse=True)
def eager_learner(monkeypatch):
    monkeypatch.setattr("marltui.learner.runtime.controls.POLL_SECONDS", 0)


def trained(overrides, *steps):
    run = stored_run("a")
    run.write_progress(Progress())
    run.write_launch_config(compose([*PEAKED, *overrides]).plain())
    train_in_process(run, *steps)
    return run


def kept(run):
    """The iterations of those that are on the disk, and that `gc` would leave there."""
    garbage = [folder for each in find_garbage([run]) for folder in each.folders]
    return {each.iteration for each in run.checkpoints.saved() if each.path not in garbage}


def best(run):
    return {
        key: run.checkpoints.find(x).iteration
        for key, x in best_of(run.checkpoints.saved()).items()
    }


def test_undoing_a_rollback_brings_back_the_best():
    lr = Set(values={"experiment.lr": 0.5})
    run = trained([], (0, lr), (7, Rollback()), (0, Stop()))
    assert 4 in kept(run)
    run.mailbox.refuse_all(0, "as the supervisor would")
    [left] = (x for x in run.checkpoints.saved() if x.reason == "change" and x.abandoned)
    train_in_process(run, (0, Rollback(to=left.id)), (0, Stop()))
    assert best(run) == {"agent": 4}


@pytest.mark.parametrize(("key", "expected"), [("fram", {"agent": 4}), ("frames", {"frames": 12})])
def test_another_score_leaves_the_best_by_the_earlier_one(key, expected):
    run = trained([], (6, Set(values={"experiment.score": key})))
    assert (kept(run), best(run)) == ({4, 12}, expected)


def test_the_returns_stand_in_for_a_score_that_is_never_measured():
    assert kept(trained(["experiment.score=final_info/agent/wno"])) == {4, 12}


@pytest.mark.parametrize(
    ("overrides", "name", "easy", "hard"),
    [([], "agent", 4, 10), (BY_EVALUATION, "eval_team_return", 2, 8)],
)
def test_each_stage_of_a_curriculum_has_its_own_best(overrides, name, easy, hard):
    harder = "schedule=[{iteration:6,set:{task.kwargs.toll:100}}]"
    run = trained([harder, *overrides, "experiment.max_n_iters=13"])
    assert (kept(run), best(run)) == ({easy, hard, 13}, {name: hard})


def test_many_stages_and_rollbacks_keep_a_bounded_number():
    entries = ",".join(f"{{iteration:{n},set:{{task.kwargs.toll:{n}}}}}" for n in range(1, 20))
    run = trained([f"schedule=[{entries}]", "experiment.max_n_iters=20"])
    assert len(run.checkpoints.saved()) == LATEST_PRIZED
    for _ in range(12):
        train_in_process(run, (0, Rollback(to="17")))
    assert len(run.checkpoints.saved()) <= 5 * LATEST_PRIZED


def test_an_extended_run_keeps_the_last_few_checkpoints_that_it_finished_at():
    run = trained(["experiment.max_n_iters=6"])
    ends = range(8, 20, 2)
    for end in ends:
        run.write_lifecycle(replace(run.lifecycle(), attempt=2))
        run.mailbox.send(Resume(overrides=[f"experiment.max_n_iters={end}"]))
        train_in_process(run)
        assert {end - 2, end} <= kept(run)
    assert {each.iteration for each in run.checkpoints.saved()} == {4, *ends[-MOST_FINISHES:]}
