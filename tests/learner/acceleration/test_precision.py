import pytest
import torch

from marltui.config.composing.compose import compose
from marltui.learner.acceleration import precision
from marltui.learner.machine import choose_machine
from tests.learner.combinations import make
from tests.learner.support import iterate, make_trainer

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
WIDE = [
    "task=vmas/navigation",
    "model.num_cells=[256,256]",
    "critic_model.num_cells=[256,256]",
    "experiment.off_policy_train_batch_size=64",
    "experiment.off_policy_n_optimizer_steps=1",
]


def first_step(trainer):
    """Its losses, and all its gradients in a row."""
    [group], gradients = trainer.algorithms.values(), []
    for module in group.modules.values():
        module.optimizer.register_step_pre_hook(
            lambda *_, module=module: gradients.extend(w.grad.flatten() for w in module.weights)
        )
    losses = {key: x for key, x in iterate(trainer)[0].items() if key.startswith("loss/")}
    return losses, torch.cat(gradients)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", ["mlp", "unshared mlp", "cnn"])
def test_bf16_rounds_losses_and_gradients_and_no_more(model, device):
    def trained(precision):
        settings = {"precision": precision, "train_device": device}
        if model == "cnn":
            return first_step(make("iddpg", "cnn", "box", True, experiment=settings))
        settings["share_policy_params"] = model == "mlp"
        overrides = (f"experiment.{key}={value}" for key, value in settings.items())
        return first_step(make_trainer("algorithm=masac", *WIDE, *overrides))

    (losses, gradients), (exact_losses, exact) = trained("bf16"), trained("fp32")
    assert losses == pytest.approx(exact_losses, rel=0.02, abs=1e-3)
    assert gradients.dtype == torch.float32
    assert 1e-5 < (gradients - exact).norm() / exact.norm() < 0.02


@pytest.mark.parametrize("convolution", [False, True])
def test_without_bf16_kernels_the_values_are_rounded_alike(convolution, monkeypatch):
    torch.manual_seed(0)
    layer = precision.Bf16Conv2d(4, 8, 3) if convolution else precision.Bf16Linear(256, 256)
    given = torch.randn((16, 4, 6, 6) if convolution else (64, 256), requires_grad=True)

    def results(forward):
        outputs = forward(layer, given)
        gradients = torch.autograd.grad(outputs.square().sum(), (given, layer.weight))
        return outputs, *gradients

    exact = results(type(layer).__base__.forward)
    monkeypatch.setattr(precision, "has_bf16_kernels", lambda: True)
    native = results(type(layer).forward)
    monkeypatch.setattr(precision, "has_bf16_kernels", lambda: False)
    own = results(type(layer).forward)
    assert (own[0] - native[0]).norm() < 0.1 * (exact[0] - native[0]).norm()
    for gradient, theirs in zip(own[1:], native[1:], strict=True):
        assert (gradient - theirs).norm() < 0.01 * theirs.norm()


@pytest.mark.parametrize(("has_bf16", "chosen"), [(True, "bf16"), (False, "fp32")])
def test_auto_goes_by_the_processor_and_a_run_in_fp32_stays_so(has_bf16, chosen, monkeypatch):
    monkeypatch.setattr(precision, "processor_has_bf16", lambda: has_bf16)
    config = compose(["experiment.train_device=cpu"])
    machine = choose_machine(config)
    assert machine.precision == chosen
    earlier = machine.model_copy(update={"precision": "fp32"})
    assert choose_machine(config, earlier).precision == "fp32"
