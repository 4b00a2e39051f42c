"""Whether what a kernel gave and what VMAS gave differ by more than rounding.

Two floats agree if they are within `RELATIVE` and `ABSOLUTE` of each other, and other numbers if
they are equal. But a stiff joint magnifies rounding, and a threshold turns it into a jump. So where
they don't agree, the kernel is run again with its floats nudged in their last bits. What that does
to each number is allowed for it too.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from marltui.learner.envs.compiled.kernel import Kernel, Port, by_env
from marltui.learner.envs.compiled.state_table import count_rows
from marltui.learner.envs.compiled.variant import Variant

RELATIVE, ABSOLUTE = 1e-5, 1e-6
LEEWAY_FOR_LEFTOVERS = 100
"""The tolerance is this much wider for what no step reads, such as VMAS's sums of forces."""
MOST_NUDGES, TIMES_THE_NOISE = 256, 4
_EPSILON = torch.finfo(torch.float32).eps


class Mismatch(NamedTuple):
    port: Port
    env: int
    in_kernel: float
    in_vmas: float


class Comparison:
    def __init__(self, kernel: Kernel, variant: Variant, n_envs: int) -> None:
        slots, leftovers = variant.slots, {*variant.step.changed_rows} - variant.step.read_rows
        self._kernel, self._n_envs, ports = kernel, n_envs, [*kernel.code.outputs[:-1], *slots]
        self._ports = [port for port in ports for _ in range(math.prod(port.shape))]
        self._leeway = torch.tensor([float(x.dtype.startswith("float")) for x in self._ports])
        first_row = len(self._ports) - count_rows(slots)
        self._leeway[[first_row + row for row in leftovers]] *= LEEWAY_FOR_LEFTOVERS
        own = [x.dtype.startswith("float") and x.axis is not None for x in slots for _ in x.rows]
        self._can_be_nudged = torch.tensor(own)

    def first_mismatch(
        self, state: Tensor, inputs: list[Tensor], outputs: list[Tensor], table: Tensor
    ) -> Mismatch | None:
        """`outputs` and `table` are what VMAS made of that state and those inputs."""
        theirs, (ours, _) = self._joined(outputs, table).to(state.device), self._run(state, inputs)
        leeway, generator = self._leeway.to(state.device), torch.Generator().manual_seed(0)
        error = _distance(ours, theirs)
        allowed = (RELATIVE * theirs.abs().nan_to_num(0, 0, 0) + ABSOLUTE) * leeway
        noise, n_nudges = torch.zeros_like(error), 0
        while (apart := error > allowed + TIMES_THE_NOISE * noise).any():
            if (n_nudges := n_nudges + 1) > MOST_NUDGES:
                column, env = apart.T.nonzero()[0].tolist()
                numbers = ours[env, column].item(), theirs[env, column].item()
                return Mismatch(self._ports[column], env, *numbers)
            can = self._can_be_nudged.to(state.device)[:, None]
            moved = [_nudged(x, generator) if x.is_floating_point() else x for x in inputs]
            bits = torch.randint(-1, 2, self._kernel.rounding.shape, generator=generator)
            self._kernel.rounding.copy_(1 + bits * _EPSILON)
            results, holds = self._run(_nudged(state, generator).where(can, state), moved)
            self._kernel.rounding.fill_(1)
            noise = noise.maximum(_distance(results, ours).where(holds[:, None], 0))
        return None

    def _run(self, state: Tensor, inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the kernel's results, and the envs in which all guards held."""
        *outputs, failed = self._kernel(state, inputs)
        self._kernel.commit(after := state.clone())
        return self._joined(outputs, by_env(after, self._n_envs)), failed == 0

    def _joined(self, outputs: list[Tensor], table: Tensor) -> Tensor:
        columns = [x.detach().reshape(self._n_envs, x.numel() // self._n_envs) for x in outputs]
        return torch.cat([*columns, table], 1)


def _nudged(numbers: Tensor, generator: torch.Generator) -> Tensor:
    """Moves floats by up to 4 units in the last place of a float32, of their own size or of 1.

    Whole numbers stay, since they are counts more often than results of rounding.
    """
    units = torch.randint(-4, 5, numbers.shape, generator=generator).to(numbers)
    size = numbers.abs().clamp_min(float(torch.randint(2, (), generator=generator)))
    return (numbers + units * size * _EPSILON).where(numbers != numbers.round(), numbers)


def _distance(one: Tensor, other: Tensor) -> Tensor:
    alike = (one == other) | (one.isnan() & other.isnan())
    return (one - other).abs().nan_to_num(math.inf, math.inf).masked_fill(alike, 0)
