"""What weeks of ordinary use bring: many changes, rollbacks, renames, long logs and odd names."""

import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

import marltui
from marltui.cli.inspection import logs
from marltui.client.commands import carry_out
from marltui.config.checks.notices import notices
from marltui.config.commands import Checkpoint, Rollback, Set, Stop, share
from marltui.config.composing.compose import amend, compose
from marltui.errors import UsageError
from marltui.runs.history import log
from marltui.runs.history.metrics import MetricReader
from marltui.runs.state.records import Progress
from tests.learner.support import change, iterate, make_trainer, train_in_process
from tests.support import TINY, game, learning_only, stored_run, wait_for
from tests.support import marltui as command_line

QUICK = [*TINY[1:], *game("Game")]


@pytest.fixture
def trained(monkeypatch):
    """A command is sent once its iteration has finished, and applied after the next."""
    monkeypatch.setattr("marltui.learner.runtime.controls.POLL_SECONDS", 0)

    def trained(name, overrides, *steps):
        run = stored_run(name)
        run.write_progress(Progress())
        run.write_launch_config(compose([*QUICK, *overrides]).plain())
        train_in_process(run, *steps)
        return run

    return trained


def lr(value):
    return Set(values={"experiment.lr": value})


def test_an_iteration_means_the_present_history(trained):
    steps = [(0, Checkpoint()), (3, Checkpoint()), (4, Rollback(to="1")), (1, Stop())]
    run = trained("a", [], *steps)
    listed = [(x["iteration"], x["reason"], x["abandoned"]) for x in run.report()["checkpoints"]]
    assert listed == [
        (1, "manual", False),
        (4, "manual", True),
        (5, "change", True),
        (1, "rollback", False),
        (2, "stop", False),
    ]
    assert not any(x["best_for"] for x in run.report()["checkpoints"] if x["abandoned"])
    with pytest.raises(UsageError, match="abandoned there goes by its id, 0002-i4"):
        run.find_checkpoint("4")
    assert run.find_checkpoint("0002-i4").iteration == 4


def test_only_so_many_undos_are_kept_and_a_rollback_says_when_one_is_gone(trained):
    changes = [(n, lr(n / 100)) for n in range(6)]
    undoing = [(0, Rollback())] * 3
    run = trained("a", ["experiment.keep_undo_num=2"], *changes, *undoing, (0, Stop()))
    present = [x for x in run.checkpoints.saved() if x.reason == "change" and not x.abandoned]
    assert len(present) <= 2
    [refusal] = [event.message for event in run.events.read() if event.kind == "refused"]
    assert "0004-i4, the checkpoint from before the last change, is gone" in refusal
    assert run.config()["experiment"]["lr"] == 0.03


def test_a_schedule_needs_no_checkpoints_and_is_followed_again_after_a_rollback(trained):
    entries = ",".join(f"{{iteration:{n},set:{{experiment.lr:{n / 100}}}}}" for n in range(1, 6))
    overrides = [f"schedule=[{entries}]", "experiment.max_n_iters=6"]
    straight = trained("a", overrides)
    assert [saved.reason for saved in straight.checkpoints.saved()] == ["finish"]
    winding = trained("b", overrides, (1, Checkpoint()), (3, Rollback(to="2")))
    one, other = (
        list(map(learning_only, MetricReader(x.metrics_path).rows())) for x in (straight, winding)
    )
    assert [row["loss/agent/critic"] for row in other[:2]] == [
        row["loss/agent/critic"] for row in one[:2]
    ]
    assert [(x.iteration, x.command) for x in winding.progress().changes] == [
        (n, lr(n / 100)) for n in range(1, 6)
    ]


def test_a_run_goes_on_through_a_rename_and_senders_at_once_get_true_answers(monkeypatch):
    monkeypatch.setenv("WATCHED_PID", str(os.getpid()))
    run = marltui.launch(
        *TINY[1:], "task=pettingzoo/custom", game("Daemon", "odd")[1], "experiment.max_n_frames=1e9"
    )
    moved = marltui.Run(run.path.rename(run.path.with_name("renamed")))
    moved.wait(iteration=moved.status()["iteration"] + 3)
    moved.stop()
    assert [x["kind"] for x in moved.events() if x["kind"] in ("failed", "restarting")] == []
    assert moved.status()["checkpoints"][-1]["iteration"] == len(moved.metrics())

    with ThreadPoolExecutor() as senders:
        answers = [senders.submit(moved.set, "experiment.lr=0.5"), senders.submit(moved.resume)]
        assert [answer.result()["kind"] for answer in answers] == ["applied"] * 2
    assert (moved.status()["state"], moved.config()["experiment"]["lr"]) == ("running", 0.5)
    moved.stop()
    moved.remove()  # though the process that the env forked lives on
    assert not moved.path.exists()


def test_a_command_on_a_stalled_run_says_so_and_the_workers_stack_is_logged(start_run, tmp_path):
    gate, in_workers = tmp_path / "gate", "experiment.parallel_collection=true"
    run = start_run(
        *game("Troubled"), f"task.kwargs.hangs_on={gate}", "launcher.stall_seconds=4", in_workers
    )
    gate.touch()
    wait_for(lambda: "in wait_at_the_gate" in run.log_path.read_text())
    told = []

    def release(message):
        told.append(message)
        gate.unlink()

    assert carry_out(run, Stop(), release).kind == "applied"
    assert told[0].endswith("To end it now: marltui kill tiny")


def test_a_log_keeps_its_start_and_its_end_and_is_printed_in_little_memory(capfd):
    run = stored_run("a")
    with run.log_path.open("ab", buffering=0) as writer:
        writer.write(b"first\n" + (b"x" * 1023 + b"\n") * (log.MOST_BYTES // 1024) + b"last\n")
        log.trim_log(run.log_path)
        writer.write(b"later\n")
    assert run.log_path.stat().st_size < log.KEPT_START + log.KEPT_END + 200

    tracemalloc.start()
    logs("a")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    lines = [line for line in capfd.readouterr().out.splitlines() if line != "x" * 1023]
    assert lines == [
        "first",
        "[The log passed 64 MiB, so its middle is in log.0001.txt.gz, beside it.]",
        "last",
        "later",
    ]
    assert peak < 8 * 2**20


def test_names_with_dots_and_slashes_can_be_steered():
    trainer = make_trainer(
        "task=pettingzoo/custom", game("Punctuated", "odd")[1], "groups.x.y.lr=0.5"
    )
    assert trainer.algorithms["x.y"].experiment.lr == 0.5
    change(trainer, Set(values={"experiment.lr": 0.25, "algorithm.entropy_coef": 1}, group="x.y"))
    change(trainer, share("red/0,red/2/red/1"))
    assert trainer.algorithms["agents"].policy.blocks == (0, 1, 0)
    assert trainer.algorithms["x.y"].experiment.lr == 0.25
    assert amend(trainer.config.plain(), ["groups.x.y.lr=0.1"]).groups["x.y"].lr == 0.1
    assert iterate(trainer)[0]["loss/x.y/entropy"] < 0


def test_pythons_none_gets_a_word():
    [notice] = notices(compose(["tuned=false", "task.kwargs.x=None"]))
    assert notice == "task.kwargs.x is the text 'None'. For Python's None, write null."


def test_a_deleted_working_directory_is_named(tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    said = command_line("plan", "task=pettingzoo/custom", "task.env=env.py:Env", expect=2).stderr
    assert "the working directory has been deleted" in said


@pytest.mark.parametrize(
    "overrides",
    [
        ["task=vmas/navigation", "task.n_agents=1000000"],
        [*game("Game"), "task.kwargs.num_players=1000000"],
        [*game("Game"), "experiment.on_policy_n_envs_per_worker=1000000"],
    ],
)
def test_a_size_that_would_take_hours_to_build_is_refused_at_once(overrides):
    with pytest.raises(UsageError, match="1,000,000"):
        compose(overrides)


def test_a_batch_that_no_machine_holds_is_refused(trained):
    with pytest.raises(UsageError, match=r"This needs about [\d.]+ GiB of host memory"):
        trained("a", ["experiment.on_policy_collected_frames_per_batch=1e12"])


def test_a_plan_gives_up_on_an_env_that_hangs_and_says_where():
    env = ["task=pettingzoo/custom", game("Stuck", "odd")[1], "launcher.stall_seconds=0.5"]
    said = command_line("plan", *env, expect=2).stderr
    assert "took over 5 s" in said
    assert "(at odd_games.py, line" in said
