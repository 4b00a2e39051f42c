"""Which fast paths a machine gets, and putting them into a network."""

import ctypes
import platform
from contextlib import suppress
from pathlib import Path

import torch
from torch import nn

from marltui.learner.acceleration.dense import FastMlp
from marltui.learner.acceleration.gru import FastGru
from marltui.learner.models.recurrent import GruCell
from marltui.runs.records import Kernels

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def best_kernels() -> Kernels:
    """By capability: a measurement would have two runs of one seed round differently.

    MKL, behind torch's own products, leaves an AMD processor's AVX-512 unused. With AVX2 alone,
    oneDNN is no faster.
    """
    with suppress(OSError):
        wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
        if wide and "AuthenticAMD" in Path("/proc/cpuinfo").read_text() and has_onednn():
            return "onednn"
    return "blas"


def has_onednn() -> bool:
    return hasattr(torch.ops.mkldnn, "_linear_pointwise")


def accelerate(network: nn.Module, kernels: Kernels) -> None:
    """Only classes change, so weights keep their names. A user's own modules are left alone."""
    if kernels == "plain":
        return
    for path, module in network.named_modules():
        if type(module) is GruCell:
            module.__class__ = FastGru
        elif type(module) is nn.Sequential and ".own" not in path:
            module.__class__ = FastMlp
            module.onednn = kernels == "onednn" and has_onednn()  # type: ignore[assignment]


def keep_freed_memory() -> None:
    """Or glibc hands an update's activations back to the kernel, to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
