"""Captured steps against direct ones: tapes on a CPU, and CUDA graphs where there is a GPU."""

import warnings

import pytest
import torch

from marltui.config.commands import Set
from marltui.learner.acceleration import capture, install
from marltui.learner.acceleration.capture import Capturer
from marltui.learner.envs.compiled import sampling
from tests.learner.combinations import SUPPORTED, make
from tests.learner.support import (
    change,
    iterate,
    make_trainer,
    saved_and_loaded,
    share,
    weights_of,
)

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
ENOUGH_UPDATES = {"on_policy_n_minibatch_iters": 4, "off_policy_n_optimizer_steps": 4}


@pytest.fixture(autouse=True)
def capture_soon(monkeypatch):
    monkeypatch.setattr(capture, "CALLS_BEFORE_GRAPH", 1)
    monkeypatch.setattr(install, "UPDATES_BEFORE_TAPES", 1)


def assert_same(captured, direct):
    """A tape rounds in its own way, and a GPU adds some gradients up in no fixed order."""
    torch.testing.assert_close(captured, direct, rtol=1e-3, atol=1e-4)


def is_captured(trainer, group):
    steps = trainer.collector, trainer.algorithms[group].updater
    return all(any(each.run_step.captures.values()) for each in steps)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("algorithm", "model", "shared"),
    [
        ("mappo", "mlp", True),
        ("ippo", "gru", False),
        ("mappo", "cnn-lstm", False),
        ("maddpg", "deepsets", False),
        ("iddpg", "cnn", True),
        ("masac", "mlp", False),
        ("isac", "lstm", True),
        ("iql", "mlp", True),
        ("vdn", "gru", False),
        ("qmix", "mlp", False),
    ],
)
def test_metrics_and_weights_are_those_of_direct_calls(algorithm, model, shared, device):
    def trained(capture):
        experiment = ENOUGH_UPDATES | {"capture": capture, "train_device": device}
        experiment["off_policy_use_prioritized_replay_buffer"] = not shared
        trainer = make(algorithm, model, SUPPORTED[algorithm][-1], shared, experiment=experiment)
        return trainer, (iterate(trainer, 2), weights_of(trainer.algorithms["agent"]))

    (trainer, captured), (_, direct) = trained(True), trained(False)
    assert (trainer.notices, is_captured(trainer, "agent")) == ([], True)
    assert_same(captured, direct)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("choices", "settings"),
    [
        (["algorithm=mappo"], {"algorithm.entropy_coef": 0.3, "algorithm.clip_epsilon": 0.001}),
        (["algorithm=masac"], {"algorithm.target_entropy": 5}),
        (["algorithm=qmix"], {"experiment.exploration_eps_init": 0.1}),
        (["algorithm=iddpg", "model=dico", "model.num_cells=[8]"], {"model.desired_snd": 3}),
    ],
    ids=["mappo", "masac", "qmix", "dico"],
)
def test_live_settings_reach_a_capture_without_a_new_one(choices, settings, device):
    def trained(capture):
        placed = [f"experiment.capture={capture}", f"experiment.train_device={device}"]
        trainer = make_trainer(*choices, *placed)
        iterate(trainer)
        performer = trainer.algorithms["adversary"].updater.run_step
        before = dict(getattr(performer, "captures", {}))
        common = {"experiment.lr": 0.01, "experiment.clip_grad_val": 1e-5}
        change(trainer, Set(values=common | settings))
        rows = iterate(trainer, 2)
        return rows, bool(before) and all(performer.captures[k] is x for k, x in before.items())

    (captured, kept), (direct, _) = trained("true"), trained("false")
    assert kept
    assert_same(captured, direct)


@pytest.mark.parametrize("device", DEVICES)
def test_steps_are_captured_again_after_a_switch_a_load_or_another_way_to_clip(device, tmp_path):
    def trained(capture):
        placed = [f"experiment.capture={capture}", f"experiment.train_device={device}"]
        trainer = make_trainer("algorithm=masac", *placed)
        rows = iterate(trainer)
        share(trainer, False)
        rows += iterate(trainer)
        (folder := tmp_path / capture).mkdir()
        trainer.load_state_dict(saved_and_loaded(trainer, folder))
        rows += iterate(trainer)
        change(trainer, Set(values={"experiment.clip_grad_val": 1e-5}))
        change(trainer, Set(values={"experiment.clip_grad_norm": False}))
        return trainer, rows + iterate(trainer, 2)

    (trainer, captured), (_, direct) = trained("true"), trained("false")
    assert is_captured(trainer, "adversary")
    assert_same(captured, direct)


@pytest.mark.parametrize("device", DEVICES)
def test_a_step_that_looks_at_its_values_falls_back_and_says_so(device):
    def trained(capture):
        unfused = "experiment.adam_extra_kwargs={fused:false,foreach:false}"  # asks whether to skip
        placed = [f"experiment.capture={capture}", f"experiment.train_device={device}"]
        trainer = make_trainer(unfused, *placed)
        return iterate(trainer, 2), trainer.notices

    (captured, notices), (direct, _) = trained("true"), trained("false")
    assert [notice.partition(" can't be captured")[0] for notice in notices] == [
        "Group adversary's update",
        "Group agent's update",
    ]
    assert_same(captured, direct)


@pytest.mark.parametrize(
    "step", [lambda x: torch.nn.functional.rrelu(x, 0.5, 0.5, True), lambda x: x.prod(0) * x]
)
def test_an_operation_that_a_tape_would_get_wrong_is_left_to_run_directly(step):
    causes = []
    run_step = Capturer(torch.device("cpu"), lambda: 0, causes.append)
    for values in torch.randn(4, 3, generator=torch.Generator().manual_seed(0)):
        assert torch.equal(run_step(step, values), step(values))
    assert len(causes) == 1


@pytest.mark.parametrize(
    "overrides",
    [
        ["algorithm=happo", "experiment.share_policy_params=false"],
        ["algorithm=mappo", "model=layers/gru", "model.hidden_size=8", "model.mlp_num_cells=[]"],
        [
            "algorithm=masac",
            "model.norm_class=torch.nn.BatchNorm1d",
            "model.norm_kwargs={num_features:16}",
        ],
    ],
    ids=lambda overrides: overrides[0],
)
def test_a_run_that_resumes_into_its_tapes_is_the_unbroken_one(overrides, tmp_path):
    given = ["task=vmas/navigation", "task.n_agents=2", "experiment.capture=true", *overrides]
    iterate(unbroken := make_trainer(*given), 2)
    state, expected = saved_and_loaded(unbroken, tmp_path), iterate(unbroken, 2)
    (resumed := make_trainer(*given)).load_state_dict(state)
    assert iterate(resumed, 2) == expected
    assert any(resumed.algorithms["agents"].updater.run_step.captures.values())


@pytest.mark.parametrize(("key", "taped"), [("alpha_lr", False), ("target_entropy", True)])
def test_no_tape_is_compiled_that_a_curve_would_outdate_in_each_iteration(key, taped):
    given = ["algorithm=masac", f"algorithm.{key}=0.1", f"anneal=[{{key:algorithm.{key},to:0}}]"]
    iterate(trainer := make_trainer(*given), 2)
    assert any(trainer.algorithms["agent"].updater.run_step.captures.values()) == taped


def test_the_traced_call_leaves_no_trace_of_its_own():
    def results(run_step):
        torch.manual_seed(0)
        norm, total = torch.nn.BatchNorm1d(3), torch.zeros(3)

        def step(values):
            return total.add_(norm(values + torch.rand(4, 3)).detach()[0]) + 1

        return [run_step(step, torch.ones(4, 3)) for _ in range(3)], norm.state_dict()

    capturer = Capturer(torch.device("cpu"), lambda: 0, pytest.fail)
    torch.testing.assert_close(results(capturer), results(lambda step, given: step(given)))


def test_a_users_module_is_captured_only_if_they_ask():
    def is_capturing(model, capture):
        trainer = make("mappo", model, "box", True, experiment={"capture": capture})
        return isinstance(trainer.algorithms["agent"].updater.run_step, Capturer)

    assert is_capturing("mlp", "auto")
    assert not is_capturing("own", "auto")
    assert is_capturing("own", True)


@pytest.mark.parametrize("device", DEVICES)
def test_a_replay_runs_no_python_and_leaves_earlier_results_alone(device):
    total, calls = torch.zeros(3, device=device), []

    def step(values, factor):
        calls.append(factor)
        scratch = torch.ones(3, device=device)
        scratch += values  # a constant that is written to must be made anew
        total.add_(scratch)
        return {"scaled": (total * factor)[1:]}

    run_step = Capturer(torch.device(device), lambda: 0, pytest.fail)
    results = [run_step(step, torch.full((3,), float(n), device=device), 2) for n in range(6)]
    assert [each["scaled"].tolist() for each in results] == [[x, x] for x in (2, 6, 12, 20, 30, 42)]
    assert len(calls) == (1 if device == "cpu" else 3)
    assert run_step(step, torch.zeros(3, device=device), 10)["scaled"].tolist() == [220, 220]


def test_a_step_that_needs_much_memory_is_left_as_it_is(monkeypatch):
    monkeypatch.setitem(capture.MOST_BYTES, "cpu", 1000)
    run_step = Capturer(torch.device("cpu"), lambda: 0, pytest.fail)
    for size in (10, 1000):
        sums = [run_step(lambda x: (x + 1).sum(), torch.ones(size)).item() for _ in range(3)]
        assert sums == [2 * size] * 3
    assert [capture is not None for capture in run_step.captures.values()] == [True, False]


@pytest.mark.gpu
def test_a_capture_that_cuda_refuses_leaves_the_gpu_in_working_order():
    def step(values):
        torch.cuda.current_stream().synchronize()
        return values + 1

    causes = []
    run_step = Capturer(torch.device("cuda"), lambda: 0, causes.append)
    assert [run_step(step, torch.ones((), device="cuda")).item() for _ in range(4)] == [2] * 4
    assert len(causes) == 1
    assert torch.rand(99, device="cuda").std() > 0.1


@pytest.mark.gpu
@pytest.mark.parametrize("buffer", ["cpu", "cuda"])
@pytest.mark.parametrize("algorithm", ["mappo", "maddpg", "masac", "qmix"])
def test_no_update_waits_for_the_gpu(algorithm, buffer):
    placed = ["experiment.train_device=cuda", f"experiment.buffer_device={buffer}"]
    placed.append("experiment.capture=true")
    many = ["experiment.off_policy_n_optimizer_steps=6", "experiment.on_policy_minibatch_size=2"]
    trainer = make_trainer(f"algorithm={algorithm}", *placed, *many)
    iterate(trainer)
    group = trainer.algorithms["agent"]

    def forbid_waiting_in_four_updates():
        torch.cuda.set_sync_debug_mode("error" if 1 <= len(group.updater.log) < 5 else "default")

    group.safe_point = forbid_waiting_in_four_updates
    try:
        group.learn(trainer.collector.collect(4, lambda: None).experience["agent"])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(group.updater.log) > 5


@pytest.mark.gpu
@pytest.mark.parametrize("algorithm", ["mappo", "masac", "qmix"])
def test_an_iteration_waits_for_the_gpu_five_times_at_most(algorithm, monkeypatch):
    monkeypatch.setattr(sampling, "OPENING_SECONDS", (0.01, 0.01))
    monkeypatch.setattr(sampling, "SHARE_OF_TIME", 1e-6)
    placed = [f"experiment.{role}_device=cuda" for role in ("train", "sampling", "buffer")]
    trainer = make_trainer(f"algorithm={algorithm}", "task=vmas/navigation", *placed)
    iterate(trainer, 4)
    with warnings.catch_warnings(record=True, action="always") as heard:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            iterate(trainer)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert 0 < sum("called a synchronizing" in str(each.message) for each in heard) <= 5
