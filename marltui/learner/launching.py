"""Calling a compiled function over the envs. That is one of torch's operations, for captures."""

import ctypes
from functools import cache
from typing import Any

import torch
from torch import Tensor

from marltui.learner.machine_code import loaded

THREADS_A_BLOCK = 64


@cache
def function_in(binary: bytes, name: str, device: torch.device) -> int:
    """Returns what `torch.ops.marltui.launch` takes as its function."""
    if device.type != "cuda":
        return int(loaded(binary).get_function_address(name))
    from cuda.bindings import driver

    with torch.cuda.device(device):
        torch.cuda.synchronize()  # which makes the device's context this thread's
        module = _checked(*driver.cuModuleLoadData(binary + b"\0"))
    return int(_checked(*driver.cuModuleGetFunction(module, name.encode())))


def _on_cpu(
    function: int, n_envs: int, stage: int, only_if: Tensor, given: Any, written: Any
) -> None:
    if only_if:
        addresses = [x.data_ptr() for x in (*given, *written)]
        ctypes.CFUNCTYPE(None, *_types(addresses))(function)(n_envs, stage, *addresses)


def _on_gpu(
    function: int, n_envs: int, stage: int, only_if: Tensor, given: Any, written: Any
) -> None:
    """It runs whatever `only_if` is, since asking would mean waiting."""
    from cuda.bindings import driver

    addresses = [x.data_ptr() for x in (*given, *written)]
    arguments = (n_envs, stage, *addresses), _types(addresses)
    sizes = -(-n_envs // THREADS_A_BLOCK), 1, 1, THREADS_A_BLOCK, 1, 1
    with torch.cuda.device(only_if.device):
        stream = driver.CUstream(torch.cuda.current_stream().cuda_stream)
        _checked(
            *driver.cuLaunchKernel(driver.CUfunction(function), *sizes, 0, stream, arguments, 0)
        )


def _types(addresses: list[int]) -> tuple[Any, ...]:
    return ctypes.c_int64, ctypes.c_int64, *[ctypes.c_void_p] * len(addresses)


def _checked(status: Any, *results: Any) -> Any:
    if int(status):
        raise RuntimeError(f"CUDA gave {status.name}")
    return results[0] if results else None


torch.library.define(
    "marltui::launch",
    "(int function, int n_envs, int stage, Tensor only_if, Tensor[] given, Tensor(a!)[] written)"
    " -> ()",
)
torch.library.impl("marltui::launch", "cpu", _on_cpu)
torch.library.impl("marltui::launch", "cuda", _on_gpu)
