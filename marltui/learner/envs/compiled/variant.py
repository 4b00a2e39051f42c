"""A scenario as compiled, in the form that the cache stores."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from marltui.learner.envs.compiled.kernel import LANES, Code, Stored
from marltui.learner.envs.compiled.survey import Slot, Survey
from marltui.learner.envs.grouped import View
from marltui.learner.envs.vmas import VmasEnvs

Flat = dict[tuple[str, ...], Tensor]


class Variant(Stored):
    """The kernels for one set of Python's values. A reset may choose another, such as a goal."""

    values: dict[str, str]
    slots: list[Slot]
    step: Code
    observe: Code | None = None
    """What follows a reset. None if envs can't be reset from spare states."""
    reset_rows: list[int] = []


class Compiled(Stored):
    axes: dict[str, int] = {}
    """For each tensor that has an axis over the envs."""
    counts: set[str] = set()
    """The values that are the number of envs."""
    names: set[str] | None = None
    """Those that a step's code mentions."""
    variants: list[Variant] = []
    obstacle: str | None = None
    slow_resets: str | None = None
    """Why envs that end early are reset by the scenario, one at a time."""

    def survey(self, env: VmasEnvs) -> Survey:
        return Survey(env.simulator, self.names)

    def values_of(self, survey: Survey) -> dict[str, str]:
        values = {path: x for path, x in survey.values.items() if path not in self.counts}
        for path, place in survey.tensors.items():
            tensor, axis = place.tensor, self.axes.get(path)
            values[path] = f"{tensor.dtype}{[x for n, x in enumerate(tensor.shape) if n != axis]}"
        return values

    def variant_for(self, survey: Survey) -> Variant | None:
        values = self.values_of(survey)
        return next((each for each in self.variants if each.values == values), None)


def first_difference(one: Mapping[str, str], other: Mapping[str, str]) -> str | None:
    return next((path for path in {**one, **other} if one.get(path) != other.get(path)), None)


def flat_actions(actions: Mapping[str, Mapping[str, Tensor]]) -> Flat:
    return {(group, head): x for group, heads in actions.items() for head, x in heads.items()}


def flat_step(env: VmasEnvs, actions: Any) -> Flat:
    outcomes, done = env.advance(actions)
    flat: Flat = {("done",): done, ("steps",): env.simulator.steps}
    for name, outcome in outcomes.items():
        flat |= {("reward", name): outcome.reward, ("terminated", name): outcome.terminated}
        flat |= {("info", name, key): x for key, x in outcome.info.items()}
        flat |= _flat_view(name, outcome.view)
    return flat


def flat_views(env: VmasEnvs) -> Flat:
    return {k: x for name, view in env.observe().items() for k, x in _flat_view(name, view).items()}


def nested(code: Code, outputs: Sequence[Tensor]) -> dict[str, Any]:
    nest: dict[str, Any] = {"info": {}}
    for port, tensor in zip(code.outputs, outputs, strict=True):
        holder = nest
        for part in port.key[:-1]:
            holder = holder.setdefault(part, {})
        holder[port.key[-1]] = tensor
    return nest


def in_blocks(table: Tensor) -> Tensor:
    """From `[envs, rows]` to a kernel's `[blocks, rows, lanes]`."""
    padded = torch.nn.functional.pad(table, (0, 0, 0, -len(table) % LANES))
    return padded.view(-1, LANES, table.shape[1]).mT.contiguous()


def by_env(state: Tensor, n_envs: int) -> Tensor:
    return state.mT.flatten(0, 1)[:n_envs]


def _flat_view(name: str, view: View) -> Flat:
    return {("observation", name, key): x for key, x in view.observation.items()}
