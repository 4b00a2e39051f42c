"""Torch's operations as compiled, against torch."""

import math
import shutil
import subprocess

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from marltui.learner.envs.compiled.kernel import Kernel
from marltui.learner.envs.compiled.obstacle import ObstacleError
from marltui.learner.envs.compiled.program import TracedCall
from marltui.learner.envs.compiled.tracer import Tracer
from marltui.learner.machine_code import target_for

NO_STATE = {}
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


def compiled(function, device="cpu", dtypes=(torch.float, torch.float)):
    """A function of two tensors of `[envs, 4]`, which gives a dict."""
    x, y = (1 + 3 * torch.randperm(8).view(2, 4).to(dtype) for dtype in dtypes)
    inputs = {("x",): x.to(dtypes[0]), ("y",): y.to(dtypes[1])}
    traced = TracedCall(Tracer(2), NO_STATE, [], (), inputs)
    with traced.tracer.listening():
        outputs = {(name,): x for name, x in function(*inputs.values()).items()}
    traced.finish(outputs, NO_STATE)
    return traced.compile(target_for(torch.device(device)))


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
        (lambda x, y: x * (y[0] > 0).any(), "mixes the numbers of different envs"),
        (lambda x, y: x.double().exp(), "only in float32"),
        (lambda x, y: 2 ** x.long(), "only in float32"),
        (lambda x, y: x.long() % (2**61 - 1), "too large"),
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


def over_all_envs(x, y):
    moved = x + (y[:, :1] == 0).any() * y
    return {"first": moved, "second": moved * (moved > 50).any(0) + (y < 50).all()}


@pytest.mark.parametrize("n_envs", [1, 16, 37])
@pytest.mark.parametrize("is_met", [False, True])
def test_conditions_over_all_envs_are_as_torch_has_them(device, n_envs, is_met):
    x, y = torch.randn(2, n_envs, 4)
    if is_met:  # the first, by the last env; and the second only if the first env knows of that
        y[-1, 0], y[0, 1] = 0, 100
    assert_as_torch(over_all_envs, x, y, device)


FLOATS = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.1,
    -0.1,
    0.3,
    0.5,
    -0.5,
    2.0,
    2.5,
    -3.0,
    7.0,
    math.pi,
    1e-20,
    1e-6,
]
FLOATS += [90.0, -120.0, 1e6, 3e9, -1e18, 3e38, math.inf, -math.inf, math.nan]
INTEGERS = [0, 1, -1, 2, 3, -3, 7, -8, 10, 46341, 2**24 + 1, 2**31 - 1, -(2**31)]
EDGES = {
    torch.float32: FLOATS,
    torch.float64: FLOATS,
    torch.int32: INTEGERS,
    torch.int64: [*INTEGERS, 2**31, 94906267, 2**52, 1 - 2**52],
    torch.bool: [False, True],
}
ON_EDGES = {
    **{name: lambda x, y, name=name: getattr(torch, name)(x) for name in UNARY},
    **{name: getattr(torch, name) for name in [*BINARY, *ON_FINITE_NUMBERS, "bitwise_xor"]},
    **{str(dtype): lambda x, y, dtype=dtype: x.to(dtype) for dtype in EDGES},
    **{
        name: lambda x, y, name=name: getattr(x, name)(1)
        for name in (
            "sum",
            "prod",
            "mean",
            "amax",
            "argmax",
            "argmin",
            "std",
            "cumsum",
            "softmax",
            "any",
            "all",
        )
    },
    "trunc_divide": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    "floor_mode": lambda x, y: torch.div(x, y, rounding_mode="floor"),
    "from_a_number": lambda x, y: y - x,
    "add_twice": lambda x, y: torch.add(x, y, alpha=2),
    "clamp_low": lambda x, y: x.clamp(min=y),
    "clamp_high": lambda x, y: x.clamp(max=y),
    "lerp": lambda x, y: torch.lerp(x, x.flip(1), y),
    "where": lambda x, y: torch.where(x > 0, x, y),
    "filled": lambda x, y: x.masked_fill(x > 1, y),
    "joined": lambda x, y: torch.cat([x, y], 1),
    "rounded": lambda x, y: torch.cat([x.round(decimals=1), x.round(decimals=-1)], 1),
    "norm": lambda x, y: torch.stack(
        [torch.linalg.vector_norm(x, p, 1) for p in (0, 1, math.inf)], 1
    ),
    "sort": lambda x, y: torch.cat([x.argsort(1), x.argsort(1, True)], 1),
    "topk": lambda x, y: x.topk(2).indices,
    "sign_of_zero": lambda x, y: 1 / (x * y + 0 * x),
}
MAY_ROUND = {*UNARY, "pow", "atan2", "hypot", "logaddexp", "lerp", "add_twice", "softmax", "std"}
MAY_ROUND |= {"sum", "prod", "mean", "norm"}


def assert_exact_or_left_to_vmas(name, dtypes, number):
    """`number` takes the place of the second tensor. Returns the envs that the kernel covers."""

    def function(x, y):
        return {name: ON_EDGES[name](x, y if number is None else number)}

    torch.manual_seed(0)
    one, other = (torch.tensor(EDGES[dtype], dtype=dtype) for dtype in dtypes)
    pairs = torch.cartesian_prod(torch.arange(len(one)), torch.arange(len(other)))
    x, y = one[pairs[:, :1]].repeat(1, 4), other[pairs[:, 1:]].repeat(1, 4)
    if not isinstance(ON_EDGES[name], type(torch.add)) and name not in UNARY:
        x[:, 1], x[:, 2], x[:, 3] = one[pairs[:, 1] % len(one)], one[1], one[3 % len(one)]
    try:
        kernel = Kernel(compiled(function, dtypes=dtypes), len(x), torch.device("cpu"))
    except (ObstacleError, RuntimeError, TypeError):  # the last two are torch's own refusals
        return torch.zeros(len(x), dtype=torch.bool)
    actual, failed = kernel(torch.zeros(0), [x, y])
    if (covered := failed == 0).any():
        expected = function(x[covered], y[covered])[name]
        rounding = 1e-6 * (name in MAY_ROUND and expected.is_floating_point())
        torch.testing.assert_close(
            actual[covered], expected, rtol=rounding, atol=rounding * 1e-30, equal_nan=True
        )
    return covered


@pytest.mark.parametrize("name", sorted(ON_EDGES.keys() - {"bitwise_xor", "filled"}))
def test_each_operation_is_exact_at_the_edges_of_float32_and_covers_ordinary_numbers(name):
    covered = assert_exact_or_left_to_vmas(name, (torch.float32, torch.float32), None)
    assert covered.float().mean() > 0.4


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    name=st.sampled_from(sorted(ON_EDGES)),
    dtypes=st.tuples(*[st.sampled_from(list(EDGES))] * 2),
    number=st.none() | st.sampled_from([*FLOATS, *INTEGERS, 2**53 + 1]),
)
def test_any_operation_on_any_types_is_exact_or_left_to_vmas(name, dtypes, number):
    assert_exact_or_left_to_vmas(name, dtypes, number)


def test_integers_are_exact_and_a_guard_fails_where_they_would_overflow():
    code = compiled(lambda x, y: {"x": x * x // y}, dtypes=(torch.long, torch.long))
    x, y = torch.tensor([[-(2**26) + 1, 2**27 + 1, 5], [-7, 1, 0]])[..., None].repeat(1, 1, 4)
    result, failed = Kernel(code, 3, torch.device("cpu"))(torch.zeros(0), [x, y])
    assert result[0, 0] == (2**26 - 1) ** 2 // -7
    assert failed.bool().tolist() == [False, True, True]


def test_a_guard_fails_in_the_envs_that_would_take_the_other_branch():
    kernel = Kernel(
        compiled(lambda x, y: {"x": -x if (x > 99).any() else x}), 3, torch.device("cpu")
    )
    x = torch.zeros(3, 4)
    x[1, 2] = 100
    assert kernel(torch.zeros(0), [x, x])[-1].tolist() == [0, 1, 0]


def test_the_code_for_a_gpu_needs_no_library(tmp_path):
    ptx = compiled(lambda x, y: by_element(x, y) | over_all_envs(x, y), "cuda").binary.code
    assert b".entry kernel(" in ptx
    assert b".extern" not in ptx
    if assembler := shutil.which("ptxas"):
        (file := tmp_path / "kernel.ptx").write_bytes(ptx)
        subprocess.run([assembler, "-arch=sm_90", file, "-o", tmp_path / "cubin"], check=True)
