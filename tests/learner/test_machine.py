import pytest
import torch

from marltui.config.composing.compose import compose
from marltui.errors import UsageError
from marltui.learner import machine
from marltui.learner.machine import place
from tests.learner.support import iterate, make_trainer

MANY = "experiment.on_policy_n_envs_per_worker=600"


@pytest.mark.parametrize(
    ("overrides", "sampling"),
    [
        ([], "cuda:1"),
        (["experiment.compile_env=false"], "cpu"),
        ([MANY, "experiment.compile_env=false"], "cuda:1"),
        (["experiment.collect_with_grad=true"], "cuda:1"),
        (["experiment.sampling_device=cuda"], "cuda:0"),
        ([MANY, "task=pettingzoo/simple_tag"], "cpu"),
    ],
)
def test_only_vmas_steps_on_the_gpu_and_only_where_that_pays(overrides, sampling):
    config = compose(["experiment.train_device=cuda:1", *overrides])
    assert place(config) == ("cuda:1", sampling, "cpu")


@pytest.mark.parametrize(
    ("capability", "device"),
    [((7, 0), "cpu"), ((8, 6), "cuda:0"), ((10, 0), "cpu"), ((13, 0), "cuda:0")],
)
def test_auto_passes_over_a_gpu_that_torch_has_no_kernels_for(capability, device, monkeypatch):
    monkeypatch.setattr(machine, "gpus_present", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Old GPU")
    assert machine.place(compose()).train == device
    assert len(machine.machine_notices(compose())) == (device == "cpu")
    if device == "cpu":
        with pytest.raises(UsageError, match="no kernels for the Old GPU"):
            machine.choose_machine(compose(["experiment.train_device=cuda"]))


def test_an_unknown_torch_takes_the_plain_path_and_says_so(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "9.0.0")
    trainer = make_trainer()
    assert trainer.machine.kernels == "plain"
    assert "on torch 9.0.0, so they are off" in machine.machine_notices(trainer.config)[0]
    assert iterate(trainer, 3)[-1]["update_ratio/agent/policy"] > 0
