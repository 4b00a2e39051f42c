"""Tests that need the second device, and so a process of their own. See `test_second_device.py`."""

import re
import tempfile
from pathlib import Path

import pytest
import torch

from marltui.client.create import Draft, publish, write_files
from marltui.config.commands import Set
from marltui.config.composing.compose import compose
from marltui.learner import machine as machines
from marltui.learner import placement
from marltui.learner.data.collection import Collector
from marltui.learner.envs.auditing import DifferenceError
from marltui.learner.envs.compiled import sampling
from marltui.learner.machine import choose_machine, configure_torch
from marltui.learner.trainer import Trainer
from marltui.runs.control.lifecycle import Lifecycle, Training
from marltui.runs.history.metrics import MetricReader
from marltui.runs.home import make_run_folder
from tests.learner.envs.compiled.support import own
from tests.learner.second_device import device
from tests.learner.second_device.device import SECOND, waits
from tests.learner.support import iterate, saved_and_loaded, share, train_in_process
from tests.support import TINY

ALL = ("train", "sampling", "buffer")
EARLY_ENDS = [*own("Walk"), "task.kwargs.finish=0.08"]
NAVIGATION = ["task=vmas/navigation", "task.n_agents=2"]
PRIORITIES = "experiment.off_policy_use_prioritized_replay_buffer=true"
UNSHARED = "experiment.share_policy_params=false"
FAMILIES = {
    "ppo": ["algorithm=ippo", "task=vmas/simple_tag"],
    "recurrent ppo": ["algorithm=mappo", *EARLY_ENDS, "model=layers/gru", "model.hidden_size=8"],
    "happo": ["algorithm=happo", *own("Noisy"), UNSHARED],
    "mat": ["algorithm=mat", *NAVIGATION],
    "dico": ["algorithm=iddpg", *NAVIGATION, "model=dico", "model.num_cells=[8]"],
    "td3": ["algorithm=matd3", *NAVIGATION, "experiment.prefer_continuous_actions=false"],
    "sac": ["algorithm=masac", *NAVIGATION, PRIORITIES],
    "recurrent qmix": ["algorithm=qmix", *NAVIGATION, "model=layers/lstm", "model.hidden_size=8"],
    "qplex": ["algorithm=qplex", *NAVIGATION, UNSHARED],
}


@pytest.fixture(autouse=True)
def seldom_audited(monkeypatch):
    monkeypatch.setattr(sampling, "OPENING_SECONDS", (0.01, 0.01))
    monkeypatch.setattr(sampling, "SHARE_OF_TIME", 1e-6)


def trainer_on(roles, *overrides):
    chosen = tuple(f"{each.partition('=')[0]}." for each in overrides)
    tiny = [each for each in TINY if not each.startswith(chosen)]
    config = compose([*tiny, *overrides, "task.max_steps=3", "experiment.precision=fp32"])
    placed = {f"{role}_device": str(SECOND) for role in roles}
    configure_torch(machine := choose_machine(config).model_copy(update=placed))
    return Trainer(config, machine, Path(tempfile.gettempdir()))


def waits_in_an_iteration(trainer):
    waits.clear()
    iterate(trainer)
    trainer.check_finite()
    return list(waits)


def test_the_device_is_as_strict_as_a_gpu():
    values = torch.arange(3.0, device=SECOND)
    with pytest.raises(RuntimeError, match="two devices"):
        values + torch.ones(3)
    reads = [
        lambda: values.sum().item(),
        values.tolist,
        values.nonzero,
        lambda: values[values > 0],
        lambda: values[torch.tensor([0])],
        lambda: torch.ones(3).to(SECOND),
        lambda: torch.tensor([1.0], device=SECOND),
    ]
    for read in reads:
        waits.clear()
        read()
        assert len(waits) == 1


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_trains_with_few_waits_switches_resumes_and_evaluates(family, tmp_path):
    given = [*FAMILIES[family], "experiment.evaluation_episodes=2"]
    trainer = trainer_on(ALL, *given)
    assert trainer.simulator.compiled
    iterate(trainer, 2)
    assert len(found := waits_in_an_iteration(trainer)) <= 5, found

    if family not in ("dico", "mat"):
        share(trainer, False)
        iterate(trainer)
        share(trainer, True)
    trainer.configure(trainer.config.with_experiment(evaluation=True, evaluation_interval=1))
    state = saved_and_loaded(trainer, tmp_path)
    (resumed := trainer_on(ALL, *given)).load_state_dict(state)
    resumed.configure(trainer.config)
    [row] = iterate(trainer)
    assert row == pytest.approx(iterate(resumed)[0], rel=0, abs=0)
    assert "eval_team_return" in row
    assert not trainer.notices


def test_more_steps_and_epochs_bring_no_more_waits():
    sizes = ["collected_frames_per_batch=96", "n_minibatch_iters=3"]
    trainer = trainer_on(ALL, *NAVIGATION, *(f"experiment.on_policy_{x}" for x in sizes))
    iterate(trainer, 2)
    assert len(found := waits_in_an_iteration(trainer)) <= 5, found


def test_the_device_plays_the_same_episodes_as_the_host():
    """With the same noise, and through steps that only the host can take."""
    rows = []
    for roles in (ALL, ()):
        trainer = trainer_on(roles, *own("Noisy"), "task.kwargs.finish=0.08")
        if not roles:
            trainer.collector = Collector(
                trainer.collector.env, trainer.algorithms, trainer.collector.carried
            )
        for generator in trainer.randomness._own.values():
            generator.manual_seed(0)
        with trainer.randomness.in_use():
            trainer.collector.collect(4, lambda: None)
            rows.append(trainer.collector.collect(90, lambda: None).experience["agents"].rows)
    torch.testing.assert_close(*rows, check_device=False, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("roles", "overrides"),
    [
        (["train"], ["algorithm=masac", *NAVIGATION, PRIORITIES]),
        (["train", "buffer"], ["algorithm=qmix", "task=lbf/foraging"]),
        (["train"], ["algorithm=mappo", "task=lbf/foraging"]),
        (["sampling"], ["algorithm=ippo", *NAVIGATION]),
    ],
)
def test_the_work_may_be_divided_between_the_devices(roles, overrides):
    trainer = trainer_on(roles, *overrides)
    assert [row["frames"] for row in iterate(trainer, 2)] == [16, 32]
    assert not trainer.broken_modules()


@pytest.fixture
def run_with_a_gpu(monkeypatch):
    """Makes a run whose `auto` takes the second device for a GPU."""
    monkeypatch.setattr(machines, "_usable_gpus", lambda: [str(SECOND)])
    monkeypatch.setattr("marltui.learner.memory.forecaster._room_on", lambda device: 2**40)
    monkeypatch.setattr(device, "fault", [])
    monkeypatch.setattr(placement, "MOST_SECONDS", 600)

    def make(name, *overrides, task=NAVIGATION):
        tiny = [each for each in TINY if not each.startswith("task")]
        given = [*tiny, *task, "algorithm=iql", "experiment.train_device=auto", *overrides]
        draft = Draft(compose([*given, "experiment.final_episodes=0", "experiment.max_n_iters=4"]))
        write_files(run := make_run_folder(name), draft)
        run.write_lifecycle(Lifecycle(Training()))
        publish(run, draft)
        return run

    return make


def notices(run):
    return [event.message for event in run.events.read() if event.kind == "notice"]


def placed(run):
    return tuple(machines.Placement.of(run.progress().machine))


def test_auto_times_three_placements_once_and_a_resume_keeps_the_choice(
    run_with_a_gpu, monkeypatch
):
    train_in_process(run := run_with_a_gpu("first"))
    [said] = (x for x in notices(run) if "timing" in x)
    assert said.startswith("Chose envs on cpu and training on cpu. ")  # the stand-in is slow
    assert len(re.findall(r"envs on \S+ and training on \S+, [1-9]", said)) == 3

    monkeypatch.setattr(placement, "_rate", pytest.fail)
    train_in_process(other := run_with_a_gpu("second", "seed=1"))
    assert said in notices(other)
    monkeypatch.setattr(placement, "cached", pytest.fail)
    run.mailbox.send(Set(values={"experiment.max_n_iters": 5}))
    train_in_process(run)
    assert (run.progress().iteration, placed(run)) == (5, ("cpu",) * 3)


def test_auto_times_where_to_train_on_a_simulator_that_stays_on_the_cpu(run_with_a_gpu):
    train_in_process(run := run_with_a_gpu("a", task=["task=lbf/foraging"]))
    [said] = (x for x in notices(run) if "timing" in x)
    assert re.findall(r"envs on (\S+) and training on (\S+), [1-9]", said) == [
        ("cpu", str(SECOND)),
        ("cpu", "cpu"),
    ]


def test_a_gpu_that_fails_leaves_the_run_to_the_cpu(run_with_a_gpu, monkeypatch):
    monkeypatch.setattr(placement, "cached", lambda *_: b"[3, 2, 1]")
    run, seen, iterate_once = (
        run_with_a_gpu("a", "experiment.checkpoint_interval=32"),
        [],
        Trainer.iterate,
    )

    def failing_late(trainer, *given):
        seen.append(placed(run))
        device.fault += ["CUDA error: an illegal memory access"] * (trainer.iteration == 3)
        return iterate_once(trainer, *given)

    monkeypatch.setattr(Trainer, "iterate", failing_late)
    train_in_process(run)
    assert seen == [(str(SECOND),) * 3] * 4 + [("cpu",) * 3] * 2
    assert run.progress().ending.state == "finished"
    assert [row["iteration"] for row in MetricReader(run.metrics_path).rows()] == [1, 2, 3, 4]
    assert [x.rpartition("goes on with ")[2] for x in notices(run) if "The GPU failed" in x] == [
        f"envs on cpu and training on {SECOND}.",
        "envs on cpu and training on cpu.",
    ]


def test_an_error_that_isnt_the_gpus_ends_the_run(run_with_a_gpu, monkeypatch):
    monkeypatch.setattr(placement, "cached", lambda *_: b"[3, 2, 1]")
    device.fault.append("shapes can't be multiplied")
    with pytest.raises(RuntimeError, match="shapes"):
        train_in_process(run_with_a_gpu("a"))


def test_a_kernel_that_the_audit_faults_leaves_the_envs_to_vmas_on_the_cpu(
    run_with_a_gpu, monkeypatch
):
    def differs(*_):
        raise DifferenceError("on step 1 of an episode, all differed")

    monkeypatch.setattr(placement, "cached", lambda *_: b"[3, 2, 1]")
    monkeypatch.setattr(
        sampling.Sample, "is_closing", lambda sample: sample.steps > 12 and differs()
    )
    train_in_process(run := run_with_a_gpu("a"))
    assert (run.progress().iteration, placed(run)[:2]) == (4, (str(SECOND), "cpu"))
    assert "all differed" in run.progress().audit.difference
