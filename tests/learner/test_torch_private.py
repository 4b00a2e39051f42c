"""Torch's private members still do what the adapter takes them to, and only it uses them."""

import re
from pathlib import Path

import torch
from torch import nn

import marltui
from marltui.learner import torch_private as private

aten = torch.ops.aten


class Listener(private.DispatchMode):
    heard = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.heard += 1
        return func(*args, **kwargs or {})


def test_a_mode_can_be_found_and_silenced():
    ones = torch.ones(2)
    with Listener() as listener:
        assert private.innermost_dispatch_mode() is listener
        ones + 1
        with private.without_dispatch_modes():
            ones + 1
        with private.without_any_mode():
            ones + 1
    assert listener.heard == 1


def test_what_follows_a_tensor_is_noticed():
    seen = [private.has_function_mode(), private.is_under_vmap()]
    with torch.device("meta"):
        seen.append(private.has_function_mode())
    torch.func.vmap(lambda x: seen.append(private.is_under_vmap()) or x)(torch.ones(2))
    assert seen == [False, False, True, True]


def test_operations_describe_themselves():
    assert private.is_composite(aten.square.default)
    assert not private.is_composite(aten.add.Tensor)
    assert private.is_copy(aten.copy_.default)
    assert [x.is_write for x in private.schema_of(aten.mul_.Tensor).arguments] == [True, False]
    assert private.kernel_of(aten.neg.default)(torch.ones(())) == -1


def test_writes_are_counted_and_a_modules_tables_are_its_own():
    layer = nn.BatchNorm1d(1)
    before = private.count_of_writes(layer.running_mean)
    layer.running_mean.add_(1)
    assert private.count_of_writes(layer.running_mean) == before + 1
    private.parameter_table(layer)["bias"] = private.buffer_table(layer)["running_var"] = "other"
    assert (layer.bias, layer.running_var) == ("other", "other")


def test_many_tensors_change_in_one_call():
    tensors, ones = [torch.tensor([2.0]), torch.tensor([-1.0])], [torch.ones(1)] * 2
    private.multiply_each(tensors, torch.tensor(3.0))
    private.subtract_each(tensors, ones)
    private.lerp_each(tensors, ones, 0.5)
    assert private.norms_of(tensors).tolist() == [3, 1.5]


def test_a_fused_adam_skips_a_step():
    weight = nn.Parameter(torch.zeros(1))
    optimizer, weight.grad = torch.optim.Adam([weight], lr=1, fused=True), torch.ones(1)
    for skipped, expected in ((True, 0), (False, -1)):
        private.skip_next_step_if(optimizer, torch.tensor(skipped))
        optimizer.step()
        assert round(weight.item(), 4) == expected


def test_onednn_multiplies():
    assert private.has_bf16_kernels() or not private.processor_has_bf16()
    if torch.backends.mkldnn.is_available():
        assert private.onednn_linear(torch.ones(1, 3), torch.ones(2, 3)).tolist() == [[3, 3]]


def test_a_build_for_cuda_has_what_graphs_need():
    names = ("_cuda_endAllocateToPool", "_cuda_clearCublasWorkspaces")
    assert all(hasattr(torch._C, name) for name in names) == torch.backends.cuda.is_built()


def test_no_other_file_reaches_into_torch():
    reaching = re.compile(
        r"\b(torch|aten)(\.\w+)*\._[a-zA-Z]|(?<!self)\._(schema|op|version|parameters|buffers)\b"
    )
    files = Path(marltui.__file__).parent.rglob("*.py")
    assert [x.name for x in files if reaching.search(x.read_text())] == ["torch_private.py"]
