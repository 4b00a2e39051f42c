"""Whether an env that ends early can take its next start from a reset of all envs, made ahead.

VMAS takes as long to reset one env as to reset all. The two are the same if a reset of one env
sets some of its numbers afresh, and leaves every other number alone.
"""

import copy
import random
from typing import Any

import numpy as np
import torch

from marltui.learner.envs.compiled.obstacle import ObstacleError
from marltui.learner.envs.compiled.scalars import given
from marltui.learner.envs.compiled.shadows import N_ENVS
from marltui.learner.envs.compiled.survey import read_state
from marltui.learner.envs.compiled.tracer import Tracer
from marltui.learner.envs.compiled.variant import Compiled, first_difference
from marltui.learner.envs.vmas import VmasEnvs
from marltui.learner.tensors import DispatchMode

RESETS_COMPARED = 6


def drawn_in_python(vmas_state: list[Any] | None = None) -> Any:
    """It changes with each draw from NumPy's generator or Python's."""
    state: list[Any] = vmas_state or [None, np.random.get_state(), random.getstate()]
    _, of_numpy, of_python = state
    return of_numpy[1].tobytes(), of_numpy[2:], of_python


def rows_set_by_a_reset(
    compiled: Compiled, pair: VmasEnvs, single: VmasEnvs
) -> tuple[list[int], dict[int, str]]:
    """On envs of their own: one with two envs, and one with a single env.

    Also returns the rows that spare states would leave wrong but that no step reads, each with why.
    """
    drawn, before = drawn_in_python(pair.random_state), compiled.survey(pair).unread
    with _DrawsForEachEnv():
        pair.begin_episodes(None)
    if drawn_in_python(pair.random_state) != drawn:
        raise ObstacleError("a reset draws random numbers outside torch")
    if path := first_difference(before, compiled.survey(pair).unread):
        raise ObstacleError(f"a reset changes {path}, which isn't a tensor")
    rows, stale = _traced_rows(compiled, pair)

    slots = compiled.variants[0].slots
    for _ in range(RESETS_COMPARED):
        start, states = copy.deepcopy(single.random_state), []
        for indices in (None, [0]):
            single.random_state = copy.deepcopy(start)
            single.begin_episodes(indices)
            states.append(read_state(compiled.survey(single), slots, 1, single.device)[:, rows])
        if not states[0].allclose(states[1], atol=1e-6, equal_nan=True):
            raise ObstacleError("a reset of one env differs from a reset of all")
    return rows, stale


def _traced_rows(compiled: Compiled, env: VmasEnvs) -> tuple[list[int], dict[int, str]]:
    [variant], tracer, rows = compiled.variants, Tracer(with_draws=False), []
    before, stale = compiled.survey(env), dict[int, str]()
    shared = {x.key[0]: before.tensors[x.key[0]].tensor for x in variant.slots if x.axis is None}
    all_rows = tracer.take_state(before, variant.slots)
    with tracer.listening():
        env.begin_episodes([0])
    if compiled.variant_for(after := compiled.survey(env)) is None or after.unread != before.unread:
        raise ObstacleError("a reset of one env changes a value that isn't a tensor")
    for slot, own_rows in zip(variant.slots, all_rows, strict=True):
        tensor = after.tensors[name := slot.key[0]].tensor
        if slot.axis is None:
            if not tensor.equal(shared[name]) or set(own_rows) & {*variant.step.changed_rows}:
                raise ObstacleError(f"all envs share {name}, which changes")
            continue
        own, other = map(tracer.shadows.elements, tracer.shadows[tensor].movedim(slot.axis, 0))
        for row, element, bystander in zip(own_rows, own, other, strict=True):
            unchanged = given("state", row, element.scalar.kind)
            if bystander[:2] != (unchanged, 0b10):
                stale[row] = f"a reset of one env changes {name} in the others"
            elif not element.envs:
                rows.append(row)
            elif element[:2] != (unchanged, 0b01):
                stale[row] = f"after a reset, {name} depends on the episode before"
    overwritten = {*variant.step.changed_rows} - variant.step.read_rows
    if lasting := stale.keys() - overwritten:
        raise ObstacleError(stale[min(lasting)])
    return rows, stale


class _DrawsForEachEnv(DispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        is_for_all = "randperm" in str(func) or getattr(result, "shape", ())[:1] != (N_ENVS,)
        if torch.Tag.nondeterministic_seeded in func.tags and is_for_all:
            raise ObstacleError("a reset makes one random choice for all envs")
        return result
