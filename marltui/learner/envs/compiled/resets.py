"""Whether an env can take its next start from a reset of all envs, made ahead.

VMAS takes as long to reset one env as to reset all. The two come to the same only if a reset of one
env sets some of its numbers afresh, from its own random draws, and leaves all else alone.
"""

import sys
from functools import partial
from typing import Any

from torch import Tensor

from marltui.learner.envs.compiled.draws import DrawRecorder
from marltui.learner.envs.compiled.obstacle import ObstacleError, callers, is_the_simulators
from marltui.learner.envs.compiled.program import TracedCall
from marltui.learner.envs.compiled.scalars import Scalar, given, rows_read_by, with_state
from marltui.learner.envs.compiled.state_scan import StateScan, first_difference, names_mentioned
from marltui.learner.envs.compiled.state_table import count_rows, read_state, write_state
from marltui.learner.envs.compiled.tracer import BRANCHES, Tracer
from marltui.learner.envs.compiled.variant import Compiled, random_actions
from marltui.learner.envs.vmas import VmasEnvs


class _ResetTracer(Tracer):
    """The draws are for one env, and belong to no kernel."""

    def take_draw(self, tensor: Tensor) -> None:
        self.take(tensor, f"draw{len(self.draws)}", axis=None)

    def require(self, holds: Scalar, cause: str) -> None:
        """Only VMAS's own helpers may branch: they draw places until they find a free one."""
        is_vmas = is_the_simulators(next(callers(sys._getframe())).f_code.co_filename)
        if not holds.is_(1) and cause == BRANCHES and (not is_vmas or rows_read_by([holds])):
            raise ObstacleError("a reset branches on a tensor's values")


def rows_set_by_a_reset(
    compiled: Compiled, step: TracedCall, env: VmasEnvs
) -> tuple[list[int], dict[int, float]]:
    """Returns a variant's `reset_rows` and `reset_constants`. This steps and resets `env`."""
    [variant], reset_one = compiled.variants, partial(env.begin_episodes, [0])
    _check_the_rest(compiled, env)
    env.step(random_actions(env))
    tracer = _ResetTracer(env.n_envs)
    traced = TracedCall(tracer, compiled.scan(env), variant.slots, (), {})
    with tracer.listening():
        reset_one()
    if isinstance(misfit := compiled.variant_for(after := compiled.scan(env)), str):
        raise ObstacleError(f"after a reset of one env, {misfit}")

    rows: dict[int, Scalar] = {}
    shared = {n for x in variant.slots if x.axis is None for n in x.rows}
    constants = shared - {*variant.step.changed_rows}
    for slot in variant.slots:
        name = slot.path
        first, *others = tracer.by_env(after[name], slot.axis)
        for row, *elements in zip(slot.rows, first, others[0] if others else first, strict=True):
            own, other = (x.scalar for x in elements)
            # A reset may work out anew, for all envs, what the last step has left there anyway.
            unchanged = given("state", traced.origins[row], other.kind)
            if with_state(other, step.changes) is not with_state(unchanged, step.changes):
                raise ObstacleError(f"a reset of one env changes {name} in the others")
            if own is not unchanged:
                if slot.axis is None:
                    raise ObstacleError(f"all envs share {name}, which a reset changes")
                if not rows_read_by([own]) <= constants:
                    raise ObstacleError(f"after a reset, {name} depends on the episode before")
                rows[row] = own
    left_alone = _left_by_a_reset_of_all(compiled, env, list(rows))
    if any(rows[row].operation != "constant" for row in left_alone):
        raise ObstacleError("a reset of one env sets what a reset of all leaves alone")
    return list(rows), {row: rows[row].detail for row in left_alone}


def are_resets_alike(compiled: Compiled, env: VmasEnvs) -> bool:
    """Whether a reset of all envs leaves alone all that a reset of one does, and no more."""
    [variant] = compiled.variants
    others = sorted({*range(count_rows(variant.slots))} - {*variant.reset_rows})
    env.step(random_actions(env))
    for mark in (0, 1):
        table = read_state(scan := compiled.scan(env), variant.slots)
        table[:, sorted({*others} & {*variant.step.changed_rows})] = mark
        write_state(scan, variant.slots, table)
        before = read_state(scan, variant.slots)
        env.begin_episodes(None)
        after = read_state(compiled.scan(env), variant.slots)
        if not after[:, others].allclose(before[:, others], 0, 0, equal_nan=True):
            return False
    return not variant.reset_constants


def _left_by_a_reset_of_all(compiled: Compiled, env: VmasEnvs, rows: list[int]) -> list[int]:
    """Returns those of the rows whose values after a reset depend on their values before."""
    slots, random_state, results = compiled.variants[0].slots, env.get_random_state(), []
    env.begin_episodes(None)
    for mark in (0, 1):
        table = read_state(scan := compiled.scan(env), slots)
        table[:, rows] = mark
        write_state(scan, slots, table)
        env.set_random_state(random_state)
        env.begin_episodes(None)
        results.append(read_state(compiled.scan(env), slots)[:, rows])
    alike = results[0].isclose(results[1], 0, 0, equal_nan=True).all(0).tolist()
    return [row for row, is_alike in zip(rows, alike, strict=True) if not is_alike]


def _check_the_rest(compiled: Compiled, env: VmasEnvs) -> None:
    """What only resets look at is no part of a kernel's state, so they may not change it."""
    reset_one = partial(env.begin_episodes, [0])
    names, known = names_mentioned(reset_one), compiled.scan(env).tensors()

    def state() -> dict[str, Any]:
        scan = StateScan(env.simulator, names)
        further = {k: x.tolist() for k, x in scan.tensors().items() if k not in known}
        return scan.values | further | {"a generator outside torch": env.drawn_outside_torch()}

    before = state()
    reset_one()
    with DrawRecorder(env.n_envs):
        env.begin_episodes(None)
    if path := first_difference(before, state()):
        raise ObstacleError(f"a reset changes {path}")
