"""Tracing a scenario in a few envs of its own, and compiling what they did."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from marltui.config.sections.tasks import CustomTaskConfig
from marltui.errors import one_line
from marltui.learner.envs.compiled.conditions import following_collides
from marltui.learner.envs.compiled.obstacle import ObstacleError, place_where
from marltui.learner.envs.compiled.program import TracedCall
from marltui.learner.envs.compiled.resets import are_resets_alike, rows_set_by_a_reset
from marltui.learner.envs.compiled.state_scan import StateScan, first_difference, names_mentioned
from marltui.learner.envs.compiled.state_table import Slot, count_rows, slots_of
from marltui.learner.envs.compiled.tracer import BRANCHES, Tracer
from marltui.learner.envs.compiled.variant import (
    Compiled,
    Flat,
    Memory,
    Variant,
    flat_step,
    flat_views,
    random_actions,
)
from marltui.learner.envs.grouped import EnvSettings
from marltui.learner.envs.vmas import VmasEnvs, drawn_outside_torch
from marltui.learner.envs.vmas_state import restore, snapshot
from marltui.learner.machine_code import Target
from marltui.learner.tensors import Tensors

N_ENVS = 2, 3
"""Two envs show whether a step keeps its envs apart, and three what depends on their number."""
# Resets are tried until so many in a row have brought no new variant, for each that there is.
RESETS_FOR_EACH_VARIANT = 8
MOST_VARIANTS = 12
MOST_STATE = 20_000


class Builder:
    def __init__(self, settings: EnvSettings) -> None:
        """The builder ignores the run's seed, so that all runs of a task get the same kernels."""
        self._settings = settings
        self._pair, self._trio = map(self._env, N_ENVS)
        names = self._names_mentioned()
        few, more = (StateScan(env.simulator, names) for env in (self._pair, self._trio))
        axes = {
            path: axis
            for path in few.tensors().keys() & more.tensors().keys()
            for axis, sizes in enumerate(zip(few[path].shape, more[path].shape, strict=False))
            if sizes == N_ENVS
        }
        spelled = tuple(map(str, N_ENVS))
        counts = {path for path, x in few.values.items() if (x, more.values.get(path)) == spelled}
        self._compiled = Compiled(names=names, axes=axes, counts=counts)
        self._steps: list[TracedCall] = []
        self._observe: TracedCall | None = None

    def trace(self, target: Target) -> Compiled:
        self.check_a_step()
        self._add_variants(target)
        if isinstance(self._settings.task, CustomTaskConfig):  # VMAS's own do nothing of the kind
            self.check_another_count()
        try:
            self._add_resets(target)
        except Exception as error:
            self._compiled.slow_resets = one_line(error)
        return self._compiled

    def compile_for(self, target: Target) -> None:
        """Compile the kernels again, for another target than the one that `trace` was given."""
        for variant, traced in zip(self._compiled.variants, self._steps, strict=True):
            variant.step = traced.compile(target)
            if variant.observe is not None and self._observe is not None:
                variant.observe = self._observe.compile(target)

    def check_a_step(self) -> None:
        """The audit would find these obstacles too, but only once a kernel had been made."""
        env, step = self._pair, partial(self._step, self._pair)
        before, drawn = self._values(), env.drawn_outside_torch()
        step()
        if env.drawn_outside_torch() != drawn:
            drawn = env.drawn_outside_torch()
            place = place_where(lambda: drawn_outside_torch() != drawn, step)
            raise ObstacleError("it draws random numbers outside torch", place)
        if self._values() != before:
            raise self._changing(step, "a step changes")

    def check_another_count(self) -> None:
        """A kernel serves any number of envs, so three must give the program that two gave."""
        compiled, env = self._compiled, self._trio
        for _ in range(RESETS_FOR_EACH_VARIANT * len(compiled.variants)):
            if not isinstance(variant := compiled.variant_for(compiled.scan(env)), str):
                break
            env.begin_episodes(None)
            self._step(env)
        else:
            raise ObstacleError(f"in a second scenario object, with more envs, {variant}")
        ours = self._steps[[*map(id, compiled.variants)].index(id(variant))]
        other = self._trace(env, random_actions(env), variant.slots, variant.memory.replaced)
        if name := ours.first_difference(other):
            for holds, guard in ours.tracer.guards.items():
                if guard.cause == BRANCHES and holds not in other.tracer.guards:
                    raise ObstacleError(f"too often, {guard.cause}", guard.place)
            raise ObstacleError(f"{name} depends on the number of envs")

    def _add_variants(self, target: Target) -> None:
        """Add a variant for each set of Python's values that a step has after some reset."""
        env, compiled, in_vain = self._pair, self._compiled, 0
        compiled.variants, self._steps = [], []
        self._add_variant(target)  # first, since it may well fail
        starts: dict[str, Any] = {repr(self._values()): None}
        seen = set(starts)
        while in_vain < RESETS_FOR_EACH_VARIANT * len(starts):
            env.begin_episodes(None)
            in_vain += 1
            if (values := repr(self._values())) in seen:
                continue
            seen.add(values)
            names = self._names_mentioned()
            if compiled.names is not None and (names is None or names - compiled.names):
                compiled.names = names and names | compiled.names
                self._add_variants(target)
                return
            if (values := repr(self._values())) not in starts:
                if len(starts) == MOST_VARIANTS:
                    raise self._changing(env.reset_all, "resets keep changing")
                starts[values], in_vain = snapshot(env.simulator), 0
        for start in filter(None, starts.values()):
            restore(env.simulator, start)
            self._add_variant(target)

    def _add_variant(self, target: Target) -> None:
        env, compiled = self._pair, self._compiled
        before = compiled.scan(env).tensors()
        self._step(env)
        slots = slots_of(scan := compiled.scan(env), compiled.axes)
        if (size := count_rows(slots)) > MOST_STATE:
            raise ObstacleError(f"an env holds {size:,} numbers, and the limit is {MOST_STATE:,}")
        now = scan.tensors().items()  # the envs of an expanded tensor have to be told apart
        memory = Memory.of(scan, {k for k, x in now if x is not before.get(k) or 0 in x.stride()})
        values = compiled.values_of(scan)
        self._steps.append(traced := self._trace(env, random_actions(env), slots, memory.replaced))
        memory.written, memory.read = traced.written, traced.read
        if misfit := memory.misfit(compiled.scan(env)):
            raise ObstacleError(misfit)
        compiled.variants.append(
            Variant(
                values=values,
                slots=slots,
                memory=memory,
                step=traced.compile(target),
                n_operations=traced.tracer.n_operations,
                n_numbers=len(traced.tracer.shadows) // env.n_envs,
            )
        )

    def _add_resets(self, target: Target) -> None:
        env, (variant, *others) = self._pair, self._compiled.variants
        if others:
            path = first_difference(variant.values, others[0].values)
            raise ObstacleError(f"a reset chooses {path} for all envs at once")
        rows = rows_set_by_a_reset(self._compiled, self._steps[0], self._trio)
        variant.reset_rows, variant.reset_constants = rows
        variant.resets_alike = are_resets_alike(self._compiled, self._trio)
        scan = self._compiled.scan(self._trio)
        self._trio.begin_episodes(None)
        now = self._compiled.scan(self._trio).tensors().items()
        variant.resets_keep_holders = all(scan[path] is tensor for path, tensor in now)
        self._step(env)
        env.begin_episodes([0])
        traced = self._trace(env, {}, variant.slots, variant.memory.replaced)
        self._observe, variant.observe = traced, traced.compile(target)

    def _trace(
        self, env: VmasEnvs, actions: dict[str, Tensors], slots: list[Slot], replaced: set[str]
    ) -> TracedCall:
        """Traces a step, or without actions the look at the envs that follows a reset."""

        def state() -> object:
            with tracer.unheard():
                scan = self._compiled.scan(env)
            return scan.values, {path: id(x) for path, x in scan.tensors().items()}

        inputs: Flat = {(name, k): x for name, heads in actions.items() for k, x in heads.items()}
        tracer = Tracer(env.n_envs)
        traced = TracedCall(tracer, self._compiled.scan(env), slots, replaced, inputs)
        with following_collides(env.simulator.world, tracer, state), tracer.listening():
            outputs = flat_step(env, actions) if actions else flat_views(env)
        traced.finish(outputs, self._compiled.scan(env))
        return traced

    def _env(self, n_envs: int) -> VmasEnvs:
        env = VmasEnvs(replace(self._settings, n_envs=n_envs, seed=1, device=torch.device("cpu")))
        env.without_bookkeeping = nullcontext  # which would hide operations from the tracer
        self._step(env)
        return env

    def _step(self, env: VmasEnvs) -> None:
        env.step(random_actions(env))

    def _names_mentioned(self) -> set[str] | None:
        """This takes a step of the pair of envs."""
        return names_mentioned(partial(self._pair.step, random_actions(self._pair)))

    def _values(self) -> dict[str, str]:
        return self._compiled.values_in(self._pair)

    def _changing(self, call: Callable[[], object], words: str) -> ObstacleError:
        """Makes the call once more, to find the line."""
        before, paths = self._values(), []

        def has_changed() -> bool:
            paths.append(first_difference(before, self._values()))
            return paths[-1] is not None

        place = place_where(has_changed, call)
        path = paths[-1] if place else first_difference(before, self._values())
        return ObstacleError(f"{words} {path or 'a value'}, which isn't a tensor", place)
