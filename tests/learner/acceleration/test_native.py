"""Each rule's machine code against torch, on awkward shapes, strides and values."""

import math

import pytest
import torch
from torch.nn import functional

from marltui.learner.acceleration.capture import Capturer
from marltui.learner.acceleration.native import ir, loops, products
from marltui.learner.acceleration.native.formulas import COMPARISONS, FORMULAS
from marltui.learner.acceleration.native.rules import RULES

aten = torch.ops.aten
ODD = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    1e-40,
    1e-7,
    21.0,
    -90.0,
    89.5,
    3e38,
    math.inf,
    -math.inf,
    math.nan,
]


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=[(32, 16), (16, 8), (32, 4)], ids=["AVX-512", "AVX2", "NEON"])
def any_registers(request, monkeypatch):
    """LLVM fits vectors of any width to the processor, so each one's code runs anywhere."""
    for module in (ir, loops, products):
        monkeypatch.setattr(module, "registers", lambda: request.param)
    products._tiles.cache_clear()
    yield
    products._tiles.cache_clear()


def taped(step, inputs, native=True):
    """What a tape gives. `native` says that torch must have had no part in it."""
    capturer = Capturer(torch.device("cpu"), lambda: 0, pytest.fail)
    capturer(lambda given: step(*given), inputs)
    [capture] = capturer.captures.values()
    calls = capture.replay.__self__._calls
    assert (len(calls) == 1 and "CFunction" in repr(calls[0].func)) == native
    return capturer(pytest.fail, inputs)


def check(step, *inputs, native=True, rtol=2e-6, atol=1e-6):
    expected = step(*(x.clone() for x in inputs))
    found = taped(step, inputs, native)
    torch.testing.assert_close(found, expected, rtol=rtol, atol=atol, equal_nan=True)


def called(name):
    """On x, y and z, with whatever else the operation needs."""
    further = {
        "clamp": lambda x, y, z: (x, y, z),
        "elu_backward": lambda x, y, z: (
            x,
            1.5,
            2,
            0.5,
            False,
            y.nan_to_num(),
        ),  # torch has no one way
        "lerp": lambda x, y, z: (x.nan_to_num(0, 0, 0).clamp(-9, 9), y.sigmoid(), z.sigmoid()),
        "masked_fill": lambda x, y, z: (x, y > 0, 3.5),
        "softplus_backward": lambda x, y, z: (x, y, 2, 20),
        "threshold_backward": lambda x, y, z: (x, y, 0),
        "where": lambda x, y, z: (x > 0, y, z),
    }
    count = 3 if name.startswith("addc") else 1
    count = (
        2 if name.endswith(("_backward", "_and", "_or", "_xor", "imum", "_min", "_max")) else count
    )
    count = (
        2
        if name
        in ["add", "sub", "rsub", "mul", "div", "remainder", "eq", "ne", "lt", "le", "gt", "ge"]
        else count
    )
    return further.get(name, lambda *given: given[:count])


@pytest.mark.parametrize("name", [*FORMULAS, *COMPARISONS])
def test_a_formula_is_torchs_on_all_pairs_of_odd_values(name):
    values = torch.cat([torch.tensor(ODD), torch.randn(23) * 2])
    given = values[:, None], values[None], values.flip(0)[:, None]
    if name.startswith("bitwise") or name == "remainder":
        given = [(5 * x.nan_to_num(0, 9, -9).clamp(-9, 9)).long() | 1 for x in given]
    if name.endswith("_backward"):  # torch's own kernels differ in whether these overflow
        given = [x.where((x.abs() < 80) | x.isnan(), 2) for x in given]
    arguments = called(name)(*torch.broadcast_tensors(*given))
    tensors = [x for x in arguments if isinstance(x, torch.Tensor)]

    def step(*own):
        remaining = iter(own)
        return getattr(aten, name)(
            *(next(remaining) if torch.is_tensor(x) else x for x in arguments)
        )

    check(step, *tensors)


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("exp", -86, 88),
        ("expm1", -3, 3),
        ("tanh", -11, 11),
        ("tanh", -1e-3, 1e-3),
        ("sigmoid", -80, 80),
        ("log", 1e-3, 9),
        ("log1p", -0.9, 3),
        ("atanh", -0.99999, 0.99999),
        ("erfc", -3, 3),
        ("erfc", 3, 7.1),
    ],
)
def test_elementary_functions_are_within_a_few_units_in_the_last_place(name, low, high):
    values, function = torch.linspace(low, high, 100_003), getattr(torch, name)
    found, exact = taped(function, (values,)).double(), function(values.double())
    # The rounding of x² counts x² times over in the tail.
    most = 4e-6 if low == 3 else 8e-7
    torch.testing.assert_close(found, exact, rtol=most, atol=0)


def test_types_are_promoted_as_torch_promotes_them():
    floats = torch.randn(37) * 5
    kinds = [floats, floats.double(), floats.long(), floats.int(), floats.abs().byte(), floats > 0]

    def step(*each):
        pairs = [(x + y, x * y, x < y, x.maximum(y), x / y) for x in each for y in each]
        alone = [
            (x * 0.3, x + 2, x > 0.5, x == 2, x.sum(), x.any())
            for x in each
            if x.dtype != torch.uint8
        ]
        return pairs, alone, [x.to(y.dtype) for x in each for y in each if y.dtype != torch.uint8]

    check(step, *(x.roll(n) for n, x in enumerate(kinds)), atol=1e-5)


LAYOUTS = {
    "whole": lambda x: x,
    "permuted": lambda x: x.permute(2, 0, 1),
    "sliced": lambda x: x[1:, :1, ::3],
    "expanded": lambda x: x[:, :1].expand(-1, 4, -1),
}


@pytest.mark.usefixtures("any_registers")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_folds_along_any_dimensions(layout):
    def step(x):
        x = LAYOUTS[layout](x)
        found = [x.sum(), x.max(), x.norm(), (x > 3).any(), (x > -9).all(), x.mean((0, 2))]
        for dim in (0, 1, -1):
            found += [x.sum(dim), x.amin(dim, True), x.argmax(dim), x.floor().argmax(dim)]
            found += [x.cumsum(dim), (x > -2).cumprod(dim), x.log_softmax(dim), (x > 1).any(dim)]
        return found

    check(step, values := torch.randn(5, 3, 37), atol=2e-5)
    values[2, 0, 6] = math.nan
    check(step, values, atol=2e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_moving_elements(layout):
    def step(x, numbers):
        x, found = LAYOUTS[layout](x), []
        for dim in (0, 1, -1):
            index = numbers % x.shape[dim]
            wide, first = (x.abs() * 99).long()[:2, :, :2] % x.shape[dim], index[:1]
            found += [torch.cat([x, x.narrow(dim, 0, 0), x + 1], dim), torch.stack([x, -x], dim)]
            found += [x.index_select(dim, index), x.gather(dim, wide), x.scatter(dim, wide, 7)]
            found += [
                x.scatter_add(dim, wide, x),
                x.index_add(dim, index, x.index_select(dim, index)),
            ]
            found += [x.index_copy(dim, first, x.narrow(dim, 0, 1) + 1)]
        return found, x[-(numbers % 2).view(3, 7)], x[:, :, numbers % 2], torch.full_like(x, 2) + x

    check(step, torch.randn(5, 3, 37), torch.randint(99, (21,)))


@pytest.mark.parametrize("index", [-1, 4])
def test_an_index_out_of_range_raises_and_touches_no_other_memory(index):
    memory = torch.zeros(6)
    capturer = Capturer(torch.device("cpu"), lambda: 0, pytest.fail)

    def step(places):
        return memory[1:5].index_copy_(0, places, torch.ones(1))

    capturer(step, torch.tensor([2]))
    with pytest.raises(IndexError):
        capturer(step, torch.tensor([index]))
    assert memory[[0, 5]].tolist() == [0, 0]


@pytest.mark.usefixtures("any_registers")
@pytest.mark.parametrize("sizes", [(1, 1, 1), (50, 18, 70), (7, 600, 5), (130, 64, 1), (3, 9, 131)])
def test_products_of_any_shape_and_orientation(sizes):
    rows, terms, columns = sizes

    def step(left, right, bias):
        lefts, rights = ([x, x.mT.contiguous().mT] for x in (left, right))
        found = [(a[0] @ b[0], torch.addmm(bias, a[1], b[1]), a @ b) for a in lefts for b in rights]
        return found, (left[0] @ right[0]).T.addmm_(right[1].T, left[1].T)

    given = torch.randn(3, rows, terms), torch.randn(3, terms, columns), torch.randn(columns)
    check(step, *given, atol=3e-6 * terms)


def test_gradients_through_views_and_losses():
    def step(x, target):
        x = x.detach().requires_grad_()
        parts = x[:, 1].sum() + x[:, 1:].pow(2).sum() + x.diagonal(0, 1, 2).pow(3).sum()
        error = functional.mse_loss(x.log_softmax(-1), target, reduction="none").sum()
        return torch.autograd.grad(parts + error, x)

    check(step, torch.randn(19, 4, 4), torch.randn(19, 4, 4), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.1, "betas": (0.5, 0.9)}])
def test_adam_steps_as_torchs_does_and_skips_likewise(options):
    def trained(run_step):
        weights = [torch.linspace(-1, 1, size).requires_grad_() for size in (1, 37)]
        adam = torch.optim.Adam(weights, torch.tensor(0.1), fused=True, **options)

        def step(skipped):
            sum((x - 0.3).pow(2).sum() for x in weights).backward()
            adam.found_inf = skipped
            adam.step()
            adam.zero_grad()
            return ()

        for number in range(9):
            run_step(step, torch.tensor(float(number == 5)))
        return weights, list(adam.state.values())

    capturer = Capturer(torch.device("cpu"), lambda: 0, pytest.fail)
    torch.testing.assert_close(trained(capturer), trained(lambda step, given: step(given)))
    assert len(next(iter(capturer.captures.values())).replay.__self__._calls) == 1


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x.sin() + 1,
        lambda x: x.double().exp() + 1,
        lambda x: x.bfloat16() + 1,
        lambda x: x.div(3, rounding_mode="floor") + 1,
        lambda x: x.max(0).values + 1,
        lambda x: x.max(x.T) + x.min(),
        lambda x: torch.addmm(x, x, x, beta=2, alpha=3) + 1,
        lambda x: x.pow(1.5) + 1,
        lambda x: x.norm(1) + 1,
    ],
)
def test_what_no_rule_covers_is_left_to_torch(step):
    values = torch.rand(5, 5)
    capturer = Capturer(torch.device("cpu"), lambda: 0, pytest.fail)
    torch.testing.assert_close(capturer(step, values), step(values))


def test_every_rule_is_for_an_operation_that_torch_has():
    assert {name for name in RULES if not hasattr(aten, name)} == {"launch"}
