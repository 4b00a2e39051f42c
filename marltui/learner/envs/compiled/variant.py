"""A scenario as compiled, and whether a simulator is in a state that its kernels cover."""

from collections.abc import Sequence
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor

from marltui.learner.envs.actions import ActionSpace
from marltui.learner.envs.compiled.kernel import Code
from marltui.learner.envs.compiled.state_scan import StateScan, first_difference
from marltui.learner.envs.compiled.state_table import Slot
from marltui.learner.envs.vmas import VmasEnvs
from marltui.learner.tensors import Tensors

Flat = dict[tuple[str, ...], Tensor]


class Memory(BaseModel):
    """What a step does to tensors, as far as it matters for those that share their memory."""

    replaced: set[str]
    """The tensors that were traced as tensors of their own. The others stay, with their views."""
    views: list[list[str]]
    """The groups of tensors that stay and share their memory."""
    written: set[str] = set()
    """The tensors that a step changes in place."""
    read: set[str] = set()

    @classmethod
    def of(cls, scan: StateScan, replaced: set[str]) -> "Memory":
        return cls(replaced=replaced, views=_without(replaced, scan.sharing()))

    def misfit(self, scan: StateScan) -> str | None:
        """Says why the step would go otherwise with the memory as this simulator shares it."""
        groups = scan.sharing()
        if (views := _without(self.replaced, groups)) != self.views:
            odd = min(x for x in views + self.views if x not in views or x not in self.views)
            return f"{odd[0]} and {odd[1]} share their memory only at times"
        for group in groups:
            for one in self.written.intersection(group):
                for other in sorted(self.read.intersection(group) - {one}):
                    if self.replaced & {one, other}:
                        return f"{one} and {other} are one tensor, which a step changes in place"
        return None


class Variant(BaseModel):
    """The kernels for one set of Python's values. A reset may choose another, such as a goal."""

    values: dict[str, str]
    slots: list[Slot]
    memory: Memory
    step: Code
    n_operations: int
    """How many of torch's operations a step of VMAS takes."""
    n_numbers: int
    """How many numbers such a step works out for each env."""
    observe: Code | None = None
    """The kernel that observes after a reset. None if envs can't take their starts from a pool."""
    reset_rows: list[int] = []
    """The rows that a reset of one env sets."""
    reset_constants: dict[int, float] = {}
    """What a reset of one env writes into the rows that a reset of all envs leaves alone."""
    resets_alike: bool = False
    """Whether a reset of all envs sets the same rows as a reset of one."""
    resets_keep_holders: bool = False
    """Whether a reset leaves the tensors in the objects that held them, so that a scan holds."""


class Compiled(BaseModel):
    axes: dict[str, int] = {}
    """The axis that runs over the envs, for each tensor that has one."""
    counts: set[str] = set()
    """The values that are the number of envs."""
    names: set[str] | None = None
    """The names that a step's code mentions."""
    variants: list[Variant] = []
    obstacle: str | None = None
    slow_resets: str | None = None
    """Why envs that end early are reset by the scenario, one at a time."""

    def scan(self, env: VmasEnvs) -> StateScan:
        return StateScan(env.simulator, self.names)

    def values_in(self, env: VmasEnvs) -> dict[str, str]:
        return self.values_of(self.scan(env))

    def values_of(self, scan: StateScan) -> dict[str, str]:
        """Returns what a kernel holds fixed: Python's values, and each tensor's type and shape."""
        values = {path: x for path, x in scan.values.items() if path not in self.counts}
        for path, tensor in scan.tensors().items():
            envs, sizes = (self.axes.get(path), scan.n_envs), enumerate(tensor.shape)
            values[path] = f"{tensor.dtype}{[-1 if x == envs else x[1] for x in sizes]}"
        return values

    def variant_for(self, scan: StateScan) -> Variant | str:
        """Returns the variant that covers this state, or the reason why none does."""
        values = self.values_of(scan)
        for variant in self.variants:
            if variant.values == values:
                return variant.memory.misfit(scan) or variant
        return f"{first_difference(self.variants[0].values, values)} isn't as it was compiled"


def _without(paths: set[str], groups: list[list[str]]) -> list[list[str]]:
    rest = ([path for path in group if path not in paths] for group in groups)
    return sorted(group for group in rest if group[1:])


def random_actions(env: VmasEnvs) -> dict[str, Tensors]:
    return {
        name: ActionSpace(group, torch.device("cpu")).random(env.blank_view(name).action_mask)
        for name, group in env.groups.items()
    }


def flat_step(env: VmasEnvs, actions: Any) -> Flat:
    outcomes, done = env.advance(actions)
    flat: Flat = {("done",): done, ("steps",): env.simulator.steps}
    for name, outcome in outcomes.items():
        flat |= {("reward", name): outcome.reward, ("terminated", name): outcome.terminated}
        flat |= {("info", name, key): x for key, x in outcome.info.items()}
        flat |= {("observation", name, key): x for key, x in outcome.view.observation.items()}
    return flat


def flat_views(env: VmasEnvs) -> Flat:
    views = env.observe().items()
    return {
        ("observation", name, k): x for name, view in views for k, x in view.observation.items()
    }


def nested(code: Code, outputs: Sequence[Tensor]) -> dict[str, Any]:
    nest: dict[str, Any] = {"info": {}}
    for port, tensor in zip(code.outputs, outputs, strict=True):
        holder = nest
        for part in port.key[:-1]:
            holder = holder.setdefault(part, {})
        holder[port.key[-1]] = tensor
    return nest
