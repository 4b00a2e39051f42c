import copy

import pytest
import torch

from marltui.learner.acceleration.install import has_onednn, swap_layers
from marltui.learner.models.recurrent import GruCell
from marltui.learner.torch_private import has_bf16_kernels
from tests.learner.support import iterate, make_trainer

LARGE = [
    "task=vmas/navigation",
    "model.num_cells=[64,128]",
    "critic_model.num_cells=[64,128]",
    *(f"experiment.{kind}_policy_n_envs_per_worker=64" for kind in ("on", "off")),
    *(f"experiment.{kind}_policy_collected_frames_per_batch=256" for kind in ("on", "off")),
    "experiment.on_policy_minibatch_size=256",
    "experiment.off_policy_train_batch_size=256",
]
KERNELS = [
    "blas",
    pytest.param("onednn", marks=pytest.mark.skipif(not has_onednn(), reason="none")),
]


def nodes_behind(tensor):
    found, waiting = set(), [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in found:
            found.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {type(node).__name__ for node in found}


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize(
    "overrides",
    [
        ["algorithm=mappo"],
        ["algorithm=masac", "experiment.share_policy_params=false"],
        ["algorithm=qmix", "model.activation_class=torch.nn.ReLU"],
    ],
    ids=lambda overrides: overrides[0],
)
def test_losses_and_gradients_are_those_of_the_plain_path(overrides, kernels):
    def trained(kernels):
        trainer, gradients = make_trainer(*LARGE, *overrides, f"experiment.kernels={kernels}"), []
        group = trainer.algorithms["agents"]
        for module in group.modules.values():
            module.optimizer.register_step_pre_hook(
                lambda *_, module=module: gradients.append([w.grad.clone() for w in module.weights])
            )
        losses = {key: x for key, x in iterate(trainer)[0].items() if key.startswith("loss/")}
        return (losses, gradients), nodes_behind(group.policy.network(group.recent.view))

    (fast, fast_nodes), (plain, plain_nodes) = trained(kernels), trained("plain")
    assert "DenseBackward" in fast_nodes - plain_nodes
    torch.testing.assert_close(fast, plain, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("bf16", [False, True])
def test_narrow_and_wide_layers_equal_torchs_in_value_and_gradient(kernels, bf16):
    if bf16 and not has_bf16_kernels():
        pytest.skip("this processor has no bf16 kernels")
    torch.manual_seed(0)
    linear, tanh = torch.nn.Linear, torch.nn.Tanh
    plain = torch.nn.Sequential(linear(16, 256), tanh(), linear(256, 128), tanh(), linear(128, 8))
    swap_layers(fast := copy.deepcopy(plain), kernels, bf16)
    given = torch.randn(1200, 16, requires_grad=True)

    def results(network):
        outputs = network(given)
        return outputs, *torch.autograd.grad(outputs.sin().sum(), [given, *network.parameters()])

    assert not {"AddmmBackward0", "TanhBackward0"} & nodes_behind(fast(given))
    for ours, theirs in zip(results(fast), results(plain), strict=True):
        assert (ours - theirs).norm() < (0.01 if bf16 else 1e-5) * theirs.norm()


@pytest.mark.parametrize("bias", [True, False])
def test_the_unrolled_gru_equals_the_cell_in_value_and_gradient(bias):
    torch.manual_seed(0)
    plain = GruCell(3, 5, bias).double()
    swap_layers(fast := copy.deepcopy(plain), "blas")
    given = [
        torch.randn(*shape, dtype=torch.double, requires_grad=True) for shape in ((4, 7, 3), (4, 5))
    ]
    weights = torch.randn(4, 7, 5, dtype=torch.double)

    def results(cell):
        outputs, rnn_state = cell(*given)
        loss = (outputs * weights).sum() + rnn_state.square().sum()
        return outputs, rnn_state, torch.autograd.grad(loss, [*given, *cell.parameters()])

    assert "_UnrolledBackward" in nodes_behind(fast(*given)[0])
    torch.testing.assert_close(results(fast), results(plain))


@pytest.mark.parametrize(
    ("image", "kernel", "padding", "bias"),
    [((11, 11), 11, 5, True), ((9, 12), (7, 9), (2, 3), False), ((12, 13), 7, 0, True)],
)
def test_a_spectral_convolution_equals_the_direct_one(image, kernel, padding, bias):
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(48, 64, kernel, padding=padding, bias=bias).double()
    swap_layers(fast := copy.deepcopy(plain), "blas")
    images = torch.randn(96 if padding == 0 else 24, 48, *image).double().requires_grad_()

    def results(layer):
        outputs = layer(images)
        return outputs, torch.autograd.grad(outputs.sin().sum(), [images, *layer.parameters()])

    assert "ConvolutionBackward0" not in nodes_behind(fast(images))
    assert "ConvolutionBackward0" in nodes_behind(fast(images[:1]))
    torch.testing.assert_close(results(fast), results(plain))


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("bf16", [False, True])
def test_spectra_round_no_more_than_their_precision_does(kernels, bf16):
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(32, 64, 11, padding=5)
    swap_layers(fast := copy.deepcopy(plain), kernels, bf16)
    images = torch.randn(70, 32, 11, 11).relu().requires_grad_()

    def results(layer):
        outputs = layer(images)
        return outputs, *torch.autograd.grad(outputs.square().sum(), [images, layer.weight])

    for ours, theirs in zip(results(fast), results(plain), strict=True):
        error = (ours - theirs).norm() / theirs.norm()
        assert 1e-4 < error < 0.01 if bf16 else 0 < error < 1e-5


def test_a_tanh_after_a_norm_equals_torchs():
    swap_layers(fast := torch.nn.Tanh(), "blas")
    values = torch.linspace(-12, 12, 10_000, requires_grad=True)
    ours, theirs = (
        (y, torch.autograd.grad(y.sum(), values)) for y in (fast(values), values.tanh())
    )
    assert "_SquashBackward" in nodes_behind(fast(values))
    torch.testing.assert_close(ours, theirs)
