"""A compiled function, and calling it on a CPU or a GPU."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from pydantic import BaseModel
from torch import Tensor

from marltui.learner.launching import function_in

LANES = 16
"""Envs go in blocks of this many, and a block's numbers in rows of doubles."""
ENTRY = "kernel"


class Port(BaseModel):
    """A tensor that a kernel takes or gives, with the envs in front."""

    key: tuple[str, ...] = ()
    shape: list[int]
    dtype: str

    @classmethod
    def of(cls, tensor: Tensor, **others: Any) -> Self:
        dtype = str(tensor.dtype).removeprefix("torch.")
        return cls(shape=list(tensor.shape[1:]), dtype=dtype, **others)

    def empty(self, n_envs: int, device: torch.device) -> Tensor:
        return torch.empty(n_envs, *self.shape, dtype=getattr(torch, self.dtype), device=device)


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
    """The last output says which guard has failed, counting from 1."""
    guards: list[str]
    """For each guard, why VMAS has to take a step on which it fails."""
    read_rows: set[int]
    changed_rows: list[int]
    binary: Binary


class Kernel:
    def __init__(self, code: Code, n_envs: int, device: torch.device) -> None:
        self.code, self._n_envs, binary = code, n_envs, code.binary
        self._flags = torch.zeros(binary.n_flags + 1, dtype=torch.long, device=device)
        self._changed = torch.tensor(code.changed_rows, dtype=torch.long, device=device)
        on_gpu = device.type == "cuda"
        side_by_side = on_gpu or binary.n_stages > 1
        self._after = blank_rows(n_envs, len(code.changed_rows), device)
        self._scratch = blank_rows(n_envs if side_by_side else 1, binary.n_scratch_rows, device)
        self.draws = [port.empty(n_envs, device) for port in code.draws]
        self._outputs = [port.empty(n_envs, device) for port in code.outputs]
        self.rounding = torch.ones(n_envs, *ROUNDING.shape, device=device)
        self._always = torch.ones((), dtype=torch.bool, device=device)
        self._function = function_in(binary.code, ENTRY, device)

    def draw(self, generator: torch.Generator, into: list[Tensor] | None = None) -> None:
        """Draw on the CPU, for the calls that follow or else `into` other tensors."""
        for tensor, draw in zip(into or self.draws, self.code.draws, strict=True):
            blank = draw.empty(self._n_envs, torch.device("cpu"))
            tensor.copy_(getattr(blank, draw.method)(*draw.numbers, generator=generator))

    def __call__(
        self, state: Tensor, inputs: Sequence[Tensor], only_if: Tensor | None = None
    ) -> list[Tensor]:
        """`state` is `[blocks, rows, lanes]`, and stays as it is until `commit`.

        A call that may be captured has a flag, `only_if`. If that is false, the results are junk.
        """
        outputs = [*map(torch.empty_like, self._outputs)]
        given = [state, *inputs, *self.draws, self.rounding]
        written = [self._after, self._scratch, self._flags, *outputs]
        if self.code.binary.n_flags:
            self._flags.zero_()
        for stage in range(self.code.binary.n_stages):
            flag = self._always if only_if is None else only_if
            torch.ops.marltui.launch.default(
                self._function, self._n_envs, stage, flag, given, written
            )
        return outputs

    def commit(self, state: Tensor, only_if: Tensor | None = None) -> None:
        after = self._after
        if only_if is not None:
            after = after.where(only_if, state.index_select(1, self._changed))
        state.index_copy_(1, self._changed, after)


def blank_rows(n_envs: int, n_rows: int, device: torch.device) -> Tensor:
    """Returns zeros in a kernel's layout, `[blocks, rows, lanes]`."""
    return torch.zeros(-(-n_envs // LANES), n_rows, LANES, dtype=torch.double, device=device)


def in_blocks(table: Tensor) -> Tensor:
    """Takes `[..., envs, rows]` to a kernel's layout."""
    padded = torch.nn.functional.pad(table, (0, 0, 0, -table.shape[-2] % LANES))
    return torch.unflatten(padded, -2, (-1, LANES)).mT.contiguous()


def by_env(state: Tensor, n_envs: int) -> Tensor:
    return state.mT.flatten(0, 1)[:n_envs]
