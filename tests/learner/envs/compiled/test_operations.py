"""Torch's operations as compiled, against torch."""

import math
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional

from marltui.learner.envs.compiled.kernel import Kernel
from marltui.learner.envs.compiled.llvm import target_for
from marltui.learner.envs.compiled.obstacle import ObstacleError
from marltui.learner.envs.compiled.program import TracedCall

NO_STATE = SimpleNamespace(tensors={})
ODD = torch.tensor(
    [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, 90.0, -120.0, 1e-9, math.inf, -math.inf, math.nan]
)
UNARY = """abs neg sign reciprocal sqrt rsqrt floor ceil trunc round relu nan_to_num sin cos tan
asin acos atan exp log log1p tanh sigmoid isnan isinf isfinite square logical_not""".split()  # noqa: SIM905
BINARY = """add sub mul div pow maximum minimum atan2 eq ne lt le gt ge logical_and logical_or
logical_xor""".split()  # noqa: SIM905
ON_FINITE_NUMBERS = ["remainder", "fmod", "floor_divide", "hypot", "logaddexp"]


def masked(x, y):
    x, chosen = x.clone(), y[:, 0] > 0
    x[chosen] += -torch.linalg.vector_norm(y[chosen], dim=-1, keepdim=True)
    x[y < -1] = 7
    x[:, 1][~chosen] /= 2
    return x


def written_at(x, y):
    x = x.clone()
    x[torch.arange(len(x)), y.argmax(1)] = y[:, 0]
    return x.scatter(1, y.argmin(1, keepdim=True), 3.0)


def through_views(x, y):
    x = x.clone()
    x[:, 1:3].clamp_(-0.5, 0.5).mul_(y[:, :2])
    x.T[0] = x[:, 3]
    return x


WHOLE = {
    "masked": masked,
    "written_at": written_at,
    "through_views": through_views,
    "reductions": lambda x, y: torch.stack(
        [
            x.sum(1),
            x.mean(-1),
            x.prod(1),
            x.amax(1),
            x.min(1).values,
            x.std(1),
            x.var(1, correction=0),
        ],
        1,
    ),
    "places": lambda x, y: torch.stack([x.argmax(1), x.round().min(1).indices], 1),
    "flags": lambda x, y: (x > 0).any(1) * (y > -1).all(1) + (x[:, 0] > y[:, 0]),
    "norms": lambda x, y: torch.stack([x.norm(p, 1) for p in (0, 1, 2, 3, math.inf)], 1),
    "products": lambda x, y: (
        (x.view(-1, 2, 2) @ y.view(-1, 2, 2)).flatten(1) @ torch.eye(4).flip(0)
    ),
    "distances": lambda x, y: torch.cdist(x.view(-1, 2, 2), y.view(-1, 2, 2)),
    "ranks": lambda x, y: torch.cat([x.sort(1).values, y.topk(2).values, x.argsort(1, True)], 1),
    "running": lambda x, y: x.cumsum(1) + y.softmax(1) + torch.lerp(x, y, 0.3),
    "moved": lambda x, y: torch.cat([x.roll(1, 1), y.flip(1), x.repeat(1, 2), y[:, [2, 0]]], 1),
    "looked_up": lambda x, y: torch.tensor([[1.0, 2], [3, 4], [5, 6], [7, 8]])[x.argmax(1) - 2],
    "gathered": lambda x, y: x.gather(1, y.argsort(1)[:, :2]),
    "whole_numbers": lambda x, y: (x * 9).long() // 2 % 3 + (y * 9).int().long() * 2**40 / 2**39,
    "doubles": lambda x, y: (x.double() + 1e9 - 1e9).float() + torch.where(x > y, 1, y),
    "one_hot": lambda x, y: functional.one_hot(x.argmax(1), 4),
}


def compiled(function, device="cpu"):
    """A function of two tensors of `[envs, 4]`, which gives a dict."""
    inputs = {("x",): torch.randn(2, 4), ("y",): torch.randn(2, 4)}
    traced = TracedCall(NO_STATE, [], inputs)
    with traced.tracer.listening():
        outputs = {(name,): x for name, x in function(*inputs.values()).items()}
    return traced.compile(outputs, NO_STATE, target_for(torch.device(device)))


def assert_as_torch(function, x, y, device):
    kernel = Kernel(compiled(function, device), len(x), torch.device(device))
    *outputs, failed = kernel(torch.zeros(0, device=device), [x.to(device), y.to(device)])
    expected = function(x, y)
    actual = {name: output.cpu() for name, output in zip(expected, outputs, strict=True)}
    torch.testing.assert_close(actual, expected, rtol=2e-6, atol=2e-6, equal_nan=True)
    assert not failed.any()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    torch.manual_seed(0)
    return request.param


def by_element(x, y):
    unary = {name: getattr(torch, name)(x) for name in UNARY}
    return unary | {name: getattr(torch, name)(x, y) for name in BINARY} | {"cube": x**3}


def test_each_number_is_as_torch_has_it_also_zeros_infinities_and_nans(device):
    x, y = (
        torch.cat([each, 3 * torch.randn(400)]).view(-1, 4)
        for each in torch.cartesian_prod(ODD, ODD).T
    )
    assert_as_torch(by_element, x, y, device)


def test_whole_tensors_are_as_torch_has_them(device):
    def function(x, y):
        finite = {name: getattr(torch, name)(x, y) for name in ON_FINITE_NUMBERS}
        return finite | {name: each(x, y) for name, each in WHOLE.items()}

    assert_as_torch(function, torch.randn(37, 4), torch.randn(37, 4), device)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, y: x - x.mean(0), "mixes the numbers of different envs"),
        (lambda x, y: x.roll(1, 0), "one env's numbers reach another's"),
        (lambda x, y: x * (y > 0).any(), "mixes the numbers of different envs"),
        (lambda x, y: x + torch.arange(len(x))[:, None], "isn't worked out alike in every env"),
        (lambda x, y: x[y[:, 0] > 0], "depends on a mask"),
        (lambda x, y: x[y[:, 0] > 0] + x, "what a mask selects"),
        (lambda x, y: x * x[0, 0].item(), "reads one env's value"),
        (lambda x, y: x * torch.rand(1), "one set for each env"),
        (lambda x, y: torch.tensor(x.tolist()), "leave torch"),
        (lambda x, y: x.erf(), "erf isn't supported"),
        (lambda x, y: x.half(), "float16"),
    ],
)
def test_what_a_kernel_could_get_wrong_is_refused(function, cause):
    with pytest.raises(ObstacleError, match=cause):
        compiled(lambda x, y: {"result": function(x, y)})


def test_a_guard_fails_in_the_envs_that_would_take_the_other_branch():
    kernel = Kernel(
        compiled(lambda x, y: {"x": -x if (x > 9).any() else x}), 3, torch.device("cpu")
    )
    x = torch.zeros(3, 4)
    x[1, 2] = 10
    assert kernel(torch.zeros(0), [x, x])[-1].tolist() == [0, 1, 0]


def test_the_code_for_a_gpu_needs_no_library(tmp_path):
    ptx = compiled(by_element, "cuda").binary
    assert b".entry kernel(" in ptx
    assert b".extern" not in ptx
    if assembler := shutil.which("ptxas"):
        (file := tmp_path / "kernel.ptx").write_bytes(ptx)
        subprocess.run([assembler, "-arch=sm_90", file, "-o", tmp_path / "cubin"], check=True)
