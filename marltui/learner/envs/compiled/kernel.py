"""A compiled function, and calling it on a CPU or a GPU."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Self
from weakref import WeakValueDictionary

import llvmlite.binding as llvm
import torch
from pydantic import BaseModel
from torch import Tensor

LANES = 16
"""Envs go in blocks of this many, and a block's numbers in rows of doubles."""
ENTRY = "kernel"
THREADS_A_BLOCK = 64


class Port(BaseModel):
    """A tensor that a kernel takes or gives, with the envs in front."""

    key: tuple[str, ...] = ()
    shape: list[int]
    dtype: str

    @classmethod
    def of(cls, tensor: Tensor, **others: Any) -> Self:
        dtype = str(tensor.dtype).removeprefix("torch.")
        return cls(shape=list(tensor.shape[1:]), dtype=dtype, **others)


ROUNDING = Port(shape=[4], dtype="float32")
"""An input of every kernel: factors for the results of sin, exp and the like."""


class Draw(Port):
    """Random numbers, which torch draws as the scenario did."""

    method: str
    numbers: list[int | float]


class Binary(BaseModel):
    code: bytes
    """An object file, or PTX for a GPU."""
    n_scratch_rows: int
    n_flags: int
    n_stages: int


class Code(BaseModel):
    inputs: list[Port]
    draws: list[Draw]
    outputs: list[Port]
    """The last says which guard has failed, counting from 1."""
    guards: list[str]
    """For each, why VMAS has to take a step on which it fails."""
    read_rows: set[int]
    changed_rows: list[int]
    binary: Binary


class Kernel:
    def __init__(self, code: Code, n_envs: int, device: torch.device) -> None:
        self.code, self._n_envs, self._device = code, n_envs, device
        n_blocks, binary = -(-n_envs // LANES), code.binary
        self._flags = torch.zeros(binary.n_flags + 1, dtype=torch.long, device=device)
        self._changed = torch.tensor(code.changed_rows, dtype=torch.long, device=device)
        side_by_side = device.type == "cuda" or binary.n_stages > 1
        self._after, self._scratch = (
            torch.zeros(blocks, rows, LANES, dtype=torch.double, device=device)
            for blocks, rows in [
                (n_blocks, len(code.changed_rows)),
                (n_blocks if side_by_side else 1, binary.n_scratch_rows),
            ]
        )
        self._draws, self._outputs = (
            [
                torch.empty(n_envs, *x.shape, dtype=getattr(torch, x.dtype), device=device)
                for x in ports
            ]
            for ports in (code.draws, code.outputs)
        )
        self.rounding = torch.ones(n_envs, *ROUNDING.shape, device=device)
        self._launch = self._load()
        _kernels[id(self)] = self

    def draw(self, generator: torch.Generator) -> None:
        """The random numbers for the calls that follow."""
        for tensor, draw in zip(self._draws, self.code.draws, strict=True):
            getattr(tensor, draw.method)(*draw.numbers, generator=generator)

    def __call__(
        self, state: Tensor, inputs: Sequence[Tensor], only_if: Tensor | None = None
    ) -> list[Tensor]:
        """`state` is `[blocks, rows, lanes]`, and stays as it is until `commit`.

        A call that may be captured has a flag, `only_if`. If that is false, the results are junk.
        """
        outputs = [*map(torch.empty_like, self._outputs)]
        given = [state, *inputs, *self._draws, self.rounding]
        written = [self._after, self._scratch, self._flags, *outputs]
        if only_if is None:
            self.launch(given, written)
        else:
            torch.ops.marltui.launch.default(id(self), only_if, given, written)
        return outputs

    def commit(self, state: Tensor, only_if: Tensor | None = None) -> None:
        after = self._after
        if only_if is not None:
            after = after.where(only_if, state.index_select(1, self._changed))
        state.index_copy_(1, self._changed, after)

    def launch(self, given: list[Tensor], written: list[Tensor]) -> None:
        pointers = [x.data_ptr() for x in (given[0], *written[:3], *given[1:], *written[3:])]
        if self.code.binary.n_flags:
            written[2].zero_()
        for stage in range(self.code.binary.n_stages):
            self._launch(self._n_envs, stage, *pointers)

    def _load(self) -> Callable[..., None]:
        code = self.code
        if self._device.type == "cuda":
            return _on_gpu(code.binary.code, self._device)
        n_pointers = 5 + len(code.inputs) + len(code.draws) + len(code.outputs)
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 2, *[ctypes.c_void_p] * n_pointers)
        return signature(_loaded(code.binary.code).get_function_address(ENTRY))


def _launch(kernel: int, only_if: Tensor, given: list[Tensor], written: list[Tensor]) -> None:
    if not only_if.is_cpu or only_if:  # asking a GPU would mean waiting for it
        _kernels[kernel].launch(given, written)


# An operation of torch's, so that a capture records it like any other.
_kernels = WeakValueDictionary[int, Kernel]()
torch.library.define(
    "marltui::launch", "(int kernel, Tensor only_if, Tensor[] given, Tensor(a!)[] written) -> ()"
)
torch.library.impl("marltui::launch", ("cpu", "cuda"), _launch)


@cache
def _loaded(binary: bytes) -> Any:
    """Kept for good: the code lives only as long as its engine does."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
    engine.finalize_object()
    return engine


@cache
def _on_gpu(ptx: bytes, device: torch.device) -> Callable[..., None]:
    from cuda.bindings import driver  # comes with torch's CUDA builds

    def checked(status: Any, *results: Any) -> Any:
        if status != driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"CUDA gave {status.name}")
        return results[0] if results else None

    with torch.cuda.device(device):
        torch.cuda.synchronize()  # which makes the device's context this thread's
        module = checked(*driver.cuModuleLoadData(ptx + b"\0"))
    function = checked(*driver.cuModuleGetFunction(module, ENTRY.encode()))

    def launch(n_envs: int, stage: int, *pointers: int) -> None:
        types = ctypes.c_int64, ctypes.c_int64, *[ctypes.c_void_p] * len(pointers)
        arguments = (n_envs, stage, *pointers), types
        sizes = -(-n_envs // THREADS_A_BLOCK), 1, 1, THREADS_A_BLOCK, 1, 1
        with torch.cuda.device(device):
            stream = driver.CUstream(torch.cuda.current_stream().cuda_stream)
            checked(*driver.cuLaunchKernel(function, *sizes, 0, stream, arguments, 0))

    return launch
