"""The audit alone catches a kernel that plays another game, and the run then goes back."""

import sys
from itertools import pairwise

import pytest

import marltui
from marltui.learner.envs.auditing import DifferenceError
from marltui.learner.envs.compiled import builder, conditions, factory, operations, resets, sampling
from marltui.learner.envs.compiled.audit import Audit
from marltui.learner.envs.compiled.factory import make_compiled
from marltui.learner.envs.compiled.variant import Memory, random_actions
from marltui.learner.runtime import fallback
from tests import support
from tests.learner.envs.compiled.support import BRIEF, GAMES, make, marked_line, own
from tests.learner.support import iterate, make_trainer
from tests.support import learning_only


@pytest.fixture
def only_a_sample(monkeypatch):
    """That of a run with networks of the default size, though these envs have no run."""
    monkeypatch.setattr(sampling, "OPENING_SECONDS", (0, 0))
    monkeypatch.setattr(sampling, "_RUN_STEP", 1)


@pytest.fixture
def unchecked(traced_anew, only_a_sample, monkeypatch):
    """Nothing is checked at trace time, every view is parted, and a reset's draws are constants."""
    for name in ("check_a_step", "check_another_count"):
        monkeypatch.setattr(builder.Builder, name, lambda self: None)
    monkeypatch.setattr(factory, "rehearse", lambda *_: None)
    monkeypatch.setattr(Memory, "misfit", lambda *_: None)
    parted = classmethod(lambda cls, scan, _: cls(replaced={*scan.tensors()}, views=[]))
    monkeypatch.setattr(Memory, "of", parted)
    monkeypatch.setattr(resets._ResetTracer, "take_draw", lambda *_: None)
    monkeypatch.setattr(resets, "_check_the_rest", lambda *_: None)


def play(env, n_steps):
    for _ in range(n_steps):
        if (over := env.step(random_actions(env))[1]).any():
            env.reset(over)


def difference_in(overrides, n_steps, n_envs=10):
    env = make(make_compiled, overrides, n_envs=n_envs)
    with pytest.raises(DifferenceError) as caught:
        play(env, n_steps)
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("TargetIsAView", "reward/agents of env 0"),
        ("RarelyRestocked", "scenario.stock of env"),
        ("PaysLate", "was 0 in the kernel and 1 in VMAS"),
        ("Crowded", "reward/agents of env 0"),
        ("FreshGenerator", "reward/agents of env 0"),
        ("PythonsRandom", "drew random numbers outside torch"),
    ],
)
def test_the_audit_alone_catches_what_a_trace_gets_wrong(unchecked, name, words):
    assert words in difference_in([*own(name), "task.max_steps=10"], 480)


def test_the_audit_alone_catches_a_stale_kernel(unchecked, monkeypatch):
    make(make_compiled, own("WageFromOutside"))
    monkeypatch.setenv("WAGE", "5")
    assert "was 1 in the kernel and 5 in VMAS" in difference_in(own("WageFromOutside"), 10)


def test_the_audit_names_the_line_that_changes_a_python_value(unchecked):
    env = make(make_compiled, own("CountsInACrowd"))
    play(env, 1)
    env.simulator.scenario.count = 0
    with pytest.raises(
        DifferenceError, match=r"changed scenario\.count, which a kernel holds"
    ) as caught:
        play(env, 1)
    assert str(caught.value).endswith(marked_line("CountsInACrowd"))


def test_the_audit_alone_catches_a_kernel_that_passes_over_no_pair(unchecked, monkeypatch):
    monkeypatch.setattr(conditions._Follower, "_enter", lambda *_: None)
    assert "reward/agents" in difference_in(["task=vmas/navigation", "task.n_agents=4"], 30_000)


@pytest.mark.parametrize(
    ("table", "name", "fault", "scenario"),
    [
        (operations.POINTWISE, "sqrt", lambda x: operations.sqrt(x) * 1.001, "navigation"),
        (operations.POINTWISE, "logaddexp", operations.maximum, "balance"),
        (operations.POINTWISE, "mul", lambda x, y: x * y * 1.0001, "simple_spread"),
        (operations.TESTS, "ge", operations.TESTS["gt"], "RarelyRestocked"),
    ],
    ids=["lidar", "contacts", "a small error", "off by one"],
)
def test_the_audit_catches_a_planted_fault(unchecked, table, name, fault, scenario, monkeypatch):
    assert name in table
    monkeypatch.setitem(sys.modules[builder.Tracer.__module__]._BY_ELEMENT, name, fault)
    overrides = own(scenario) if scenario[0].isupper() else [f"task=vmas/{scenario}"]
    assert " in the kernel and " in difference_in(overrides, 1000)


@pytest.mark.parametrize("scenario", ["balance", "ball_trajectory", "dropout", "flocking"])
def test_rounding_is_no_difference(scenario, monkeypatch):
    monkeypatch.setattr(sampling.Sample, "takes_all", True)
    play(env := make(make_compiled, [f"task=vmas/{scenario}"]), 80)
    assert env.auditing.steps == 79


def test_the_sample_never_stops_and_has_single_steps_resets_and_whole_episodes(monkeypatch):
    monkeypatch.setattr(sampling, "_RUN_STEP", 1)  # as with larger networks
    batch = ["on_policy_collected_frames_per_batch=2000", "on_policy_minibatch_size=2000"]
    trainer = make_trainer(
        *own("Veteran"), "task.kwargs.finish=0.1", *(f"experiment.{x}" for x in batch)
    )
    env, audited = trainer.collector.env, {"step": [], "reset": []}
    env.max_steps, replay = 8, Audit._replay
    iterate(trainer, 3)
    before = int(env.sample.steps)

    def heard(self, what, *others):
        audited[what].append(int(env.sample.steps))
        return replay(self, what, *others)

    monkeypatch.setattr(Audit, "_replay", heard)
    iterate(trainer, 8)
    steps, n_steps = audited["step"], int(env.sample.steps) - before
    assert 0.2 < len(steps) * env.sample.gap / n_steps < 2.5
    assert max(b - a for a, b in pairwise([before, *steps, before + n_steps])) < 6 * env.sample.gap
    assert any(steps[n + 7] == steps[n] + 7 for n in range(len(steps) - 7))
    assert len(audited["reset"]) > 10


def test_the_runs_last_step_is_audited(traced_anew, monkeypatch):
    monkeypatch.setattr(sampling, "OPENING_SECONDS", (0, 0))
    monkeypatch.setattr(sampling, "SHARE_OF_TIME", 1e-9)
    trainer = make_trainer(*own("PaysLateInACrowd"), "experiment.max_n_iters=7")
    iterate(trainer, 6)
    with pytest.raises(DifferenceError, match="on step 4 of an episode"):
        iterate(trainer)


LATE = [*BRIEF, *own("PaysLateInACrowd"), "experiment.checkpoint_interval=16"]
"""The kernel is wrong from iteration 6 on."""


def rows_of(run):
    return [*map(learning_only, run.metrics())]


def test_after_a_difference_the_run_is_the_one_that_vmas_would_have_given():
    steered = ["experiment.max_n_iters=8", "schedule=[{iteration:2,share:false}]"]
    done = support.marltui("launch", *LATE, *steered, "--name", "late", "--wait")
    plain = marltui.launch(*LATE, *steered, "experiment.compile_env=false")
    status, _ = (run := marltui.Run("late")).status(), plain.wait()
    assert rows_of(run) == rows_of(plain)
    assert [row["return/agents"] for row in run.metrics()] == [0, 0, 0, 0, 0, 4, 4, 4]
    assert "iteration 6/8  96 frames" in done.stdout

    number = (
        GAMES.read_text()
        .splitlines()
        .index("        return torch.ones_like(self.time) * self.wage() + self.bonus(agent)")
    )
    words = (
        "in iteration 6, on step 1 of an episode, reward/agents of env 0 was 0 in the kernel and 1 "
        f"in VMAS (at compiled_games.py, line {number + 1})"
    )
    assert [event["iteration"] for event in run.events() if words in event["message"]] == [5]
    assert status["simulator"]["compiled"] is False
    assert words in status["simulator"]["reason"]
    assert words in " ".join(support.marltui("status", "late").stdout.split())

    abandoned = support.marltui_json("metrics", "late", "--abandoned")
    assert [row["iteration"] for row in abandoned] == [1, 2, 3, 4, 5]
    kept = [each["iteration"] for each in status["checkpoints"] if each["abandoned"]]
    assert kept == [3, 4, 5, 5]

    run.resume("experiment.max_n_iters=9")
    fork = run.fork("experiment.max_n_iters=10")
    for each in (run, fork):
        assert words in each.wait()["simulator"]["reason"]
        assert each.metrics()[-1]["return/agents"] == 4


def test_the_users_changes_are_made_again_at_their_iterations():
    schedule = "[{iteration:2,set:{experiment.lr:0.1}},{iteration:4,set:{experiment.lr:0.02}}]"
    in_vmas = ["experiment.max_n_iters=7", "experiment.compile_env=false", f"schedule={schedule}"]
    run, plain = marltui.launch(*LATE, "experiment.max_n_iters=2"), marltui.launch(*LATE, *in_vmas)
    run.wait()
    run.set("experiment.lr=0.1")
    run.resume("experiment.max_n_iters=4")
    run.wait()
    run.resume("experiment.max_n_iters=7", "experiment.lr=0.02")
    status, _ = run.wait(), plain.wait()
    assert status["simulator"]["compiled"] is False
    assert rows_of(run) == rows_of(plain)
    assert [x["iteration"] for x in status["changes"]] == [2, 2, 4]


def test_history_from_before_the_audit_is_left_as_it_is(home):
    run = marltui.launch(*LATE, "experiment.max_n_iters=1", "experiment.compile_env=false")
    run.wait()
    before = run.metrics()
    run.resume("experiment.max_n_iters=5", "experiment.compile_env=auto")
    assert run.wait()["simulator"]["compiled"]
    support.marltui("gc", run.id, "--yes")
    run.resume("experiment.max_n_iters=7")
    first = run.wait()["checkpoints"][0]
    assert (first["iteration"], first["abandoned"]) == (1, False)
    assert run.metrics()[:1] == before
    assert [row["return/agents"] for row in run.metrics()] == [0, 0, 0, 0, 0, 4, 4]
    assert any(f"in VMAS from checkpoint {first['id']}" in x["message"] for x in run.events())


def test_a_learner_that_dies_on_its_way_back_leaves_that_to_the_next(tmp_path):
    (file := tmp_path / "fatal.py").write_text(
        f"import os, {fallback.__name__} as fallback\n"
        "class Fatal:\n"
        "    def on_iteration_end(self, run):\n"
        "        if not os.path.exists(mark := run.path / 'died'):\n"
        "            fallback.arrive = lambda *_: (mark.touch(), os.kill(os.getpid(), 9))\n"
    )
    run = marltui.launch(*LATE, "experiment.max_n_iters=7", f"callbacks=[{file}:Fatal]")
    assert run.wait()["state"] == "finished"
    assert "restarting" in [event["kind"] for event in run.events()]
    assert [row["return/agents"] for row in run.metrics()] == [0, 0, 0, 0, 0, 4, 4]
    assert len(support.marltui_json("metrics", run.id, "--abandoned")) == 5
