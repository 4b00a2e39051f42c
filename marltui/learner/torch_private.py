"""Every private member of torch that marltui uses, so that a new torch can break only this file.

Each is looked up as it is called. A torch that lacks one can still train without the fast paths.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch._ops import OpOverload as OpOverload
from torch.utils import _python_dispatch

# The tests have passed on the first and the last.
KNOWN_TORCH = ("2.11", "2.12", "2.13", "2.14", "2.15", "2.16")


def torch_is_known() -> bool:
    return ".".join(torch.__version__.split(".")[:2]) in KNOWN_TORCH


# Listening to operations.


class DispatchMode(_python_dispatch.TorchDispatchMode):
    """Hears every tensor operation while it is entered."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation would import it, which takes seconds


def innermost_dispatch_mode() -> object:
    return _python_dispatch._get_current_dispatch_mode()


def without_dispatch_modes() -> AbstractContextManager[Any]:
    return _python_dispatch._disable_current_modes()


@contextmanager
def without_any_mode() -> Iterator[None]:
    """Unlike `without_dispatch_modes`, this also silences function modes."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def has_function_mode() -> bool:
    return torch._C._len_torch_function_stack() > 0


def is_under_vmap() -> bool:
    return torch._C._are_functorch_transforms_active()


def schema_of(operation: OpOverload) -> torch.FunctionSchema:
    return operation._schema


def kernel_of(operation: OpOverload) -> Callable[..., Any]:
    """The operation without the Python that wraps it."""
    return operation._op


def is_composite(operation: OpOverload) -> bool:
    return operation._can_decompose()


def is_copy(operation: OpOverload) -> bool:
    return operation in (torch.ops.aten._to_copy.default, torch.ops.aten.copy_.default)


# Tensors and modules.


def count_of_writes(tensor: Tensor) -> int:
    return tensor._version


def parameter_table(module: nn.Module) -> dict[str, Any]:
    """The dict in which the module itself looks them up."""
    return module._parameters


def buffer_table(module: nn.Module) -> dict[str, Any]:
    return module._buffers


# Many tensors in one call.


def norms_of(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack(torch._foreach_norm(list(tensors)))


def multiply_each(tensors: Sequence[Tensor], factor: Tensor) -> None:
    torch._foreach_mul_(list(tensors), factor)


def subtract_each(tensors: Sequence[Tensor], others: Sequence[Tensor]) -> None:
    torch._foreach_sub_(list(tensors), list(others))


def lerp_each(tensors: Sequence[Tensor], ends: Sequence[Tensor], fraction: float) -> None:
    torch._foreach_lerp_(list(tensors), list(ends), fraction)


# A fused Adam.


def skip_next_step_if(optimizer: torch.optim.Adam, skipped: Tensor) -> None:
    """The kernel skips without the host knowing."""
    optimizer.found_inf = skipped.float()  # type: ignore[attr-defined]


def make_capturable(optimizer: torch.optim.Adam) -> None:
    """Without a warning for uncaptured steps, since the kernel is the same."""
    optimizer.param_groups[0]["capturable"] = True
    optimizer._warned_capturable_if_run_uncaptured = True


# oneDNN.


def processor_has_bf16() -> bool:
    return torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available()


@cache
def has_bf16_kernels() -> bool:
    mkldnn = torch.backends.mkldnn.is_available()
    return bool(mkldnn and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def onednn_linear(
    inputs: Tensor, weight: Tensor, bias: Tensor | None = None, then: str = "none"
) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, then, [], "")
    return outputs


# CUDA graphs.


def stop_allocating_from(pool: Any, stream: torch.cuda.Stream) -> None:
    torch._C._cuda_endAllocateToPool(stream.device_index, pool)


def free_cublas_workspaces() -> None:
    torch._C._cuda_clearCublasWorkspaces()
