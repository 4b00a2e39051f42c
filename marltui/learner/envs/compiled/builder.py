"""Compiling a scenario: trace it in two envs of its own, then check the kernels in other envs."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from vmas.simulator.core import Entity, World

from marltui.errors import one_line
from marltui.learner.envs.compiled import scalars
from marltui.learner.envs.compiled.checks import CHECKED_ENVS, check, random_actions
from marltui.learner.envs.compiled.kernel import Code
from marltui.learner.envs.compiled.llvm import Target
from marltui.learner.envs.compiled.obstacle import ObstacleError, place_where
from marltui.learner.envs.compiled.program import TracedCall
from marltui.learner.envs.compiled.resets import drawn_in_python, rows_set_by_a_reset
from marltui.learner.envs.compiled.shadows import N_ENVS
from marltui.learner.envs.compiled.survey import Slot, Survey, names_mentioned, slots_of
from marltui.learner.envs.compiled.variant import (
    Compiled,
    Flat,
    Variant,
    first_difference,
    flat_actions,
    flat_step,
    flat_views,
)
from marltui.learner.envs.grouped import EnvSettings
from marltui.learner.envs.vmas import VmasEnvs
from marltui.learner.envs.vmas_state import restore, snapshot
from marltui.learner.randomness import Randomness

# Resets are tried until so many in a row have brought no new variant, for each that there is.
RESETS_FOR_EACH_VARIANT = 8
MOST_VARIANTS = 12
MOST_STATE = 20_000


def build(settings: EnvSettings, target: Target) -> Compiled:
    """It depends on no seed, so whoever compiles first, all get the same."""
    gpus = [settings.device] if target.is_gpu else []
    with Randomness(gpus).set_aside(0), torch.no_grad():
        gc.disable()  # it would go over the growing graph again and again
        try:
            return _Builder(settings, target).build()
        except ObstacleError as obstacle:
            return Compiled(obstacle=str(obstacle))
        except Exception as error:  # if it is the scenario's own fault, the run will meet it too
            return Compiled(obstacle=f"trying it gave {one_line(error, with_place=True)}")
        finally:
            scalars.forget_all()
            gc.enable()


class _Builder:
    def __init__(self, settings: EnvSettings, target: Target) -> None:
        self.settings, self._target = settings, target
        self._traced = self._env(N_ENVS, seed=1)
        self._checked = self._env(CHECKED_ENVS, seed=2, device=settings.device)
        names = self._names_mentioned()
        few, many = (Survey(env.simulator, names) for env in (self._traced, self._checked))
        counts = (str(N_ENVS), str(CHECKED_ENVS))
        self._compiled = Compiled(
            names=names,
            axes={
                path: axis
                for path in few.tensors.keys() & many.tensors.keys()
                for axis, sizes in enumerate(
                    zip(*(x.tensors[path].tensor.shape for x in (few, many)), strict=False)
                )
                if sizes == (N_ENVS, CHECKED_ENVS)
            },
            counts={path for path, x in few.values.items() if (x, many.values.get(path)) == counts},
        )

    def build(self) -> Compiled:
        self._add_variant()
        for state in self._other_starts():
            restore(self._traced.simulator, state)
            names, known = self._names_mentioned(), self._compiled.names
            if self._compiled.variant_for(survey := self._survey()) is None:
                if (
                    known is not None
                    and survey.unread
                    != Survey(self._traced.simulator, names and names | known).unread
                ):
                    raise ObstacleError("some resets make a step read other attributes")
                self._add_variant()
        self._add_resets()
        check(self._compiled, self._checked)
        return self._compiled

    def _other_starts(self) -> list[dict[str, Any]]:
        """The simulator after each reset that gave Python's values anew."""
        env, seen, starts, in_vain = self._traced, [self._values()], [], 0
        while in_vain < RESETS_FOR_EACH_VARIANT * len(seen):
            env.begin_episodes(None)
            in_vain += 1
            if (values := self._values()) not in seen:
                if len(seen) == MOST_VARIANTS:
                    raise self._changing(env.reset_all, "resets keep changing")
                seen.append(values)
                starts.append(snapshot(env.simulator))
                in_vain = 0
        return starts

    def _names_mentioned(self) -> set[str] | None:
        """It takes a step."""
        return names_mentioned(partial(self._traced.step, random_actions(self._traced)))

    def _survey(self) -> Survey:
        return self._compiled.survey(self._traced)

    def _env(self, n_envs: int, seed: int, device: torch.device | None = None) -> VmasEnvs:
        own = {"n_envs": n_envs, "seed": seed, "device": device or torch.device("cpu")}
        env = VmasEnvs(replace(self.settings, **own))  # type: ignore[arg-type]
        env.without_bookkeeping = nullcontext  # which would hide operations from the tracer
        env.step(random_actions(env))
        return env

    def _values(self) -> dict[str, str]:
        return self._compiled.values_of(self._survey())

    def _add_variant(self) -> None:
        env, values = self._traced, self._values()
        slots = slots_of(self._survey(), self._compiled.axes)
        if (size := sum(slot.n_rows for slot in slots)) > MOST_STATE:
            raise ObstacleError(f"an env holds {size:,} numbers, and the limit is {MOST_STATE:,}")
        actions = random_actions(env)
        step = self._compile(partial(flat_step, env, actions), flat_actions(actions), slots)
        self._compiled.variants.append(Variant(values=values, slots=slots, step=step))

    def _add_resets(self) -> None:
        variant, *others = self._compiled.variants
        try:
            if others:
                path = first_difference(variant.values, others[0].values)
                raise ObstacleError(f"a reset chooses {path} for all envs at once")
            rows, stale = rows_set_by_a_reset(self._compiled, self._traced, self._env(1, seed=3))
            observe = self._compile(partial(flat_views, self._traced), {}, variant.slots)
            if unusable := stale.keys() & observe.read_rows:
                raise ObstacleError(stale[min(unusable)])
            if observe.guards:
                raise ObstacleError("Python branches on a tensor's values", observe.guards[0])
            variant.observe, variant.reset_rows = observe, rows
        except ObstacleError as obstacle:
            self._compiled.slow_resets = str(obstacle)

    def _compile(self, call: Callable[[], Flat], inputs: Flat, slots: list[Slot]) -> Code:
        env, before = self._traced, self._values()
        drawn, traced = drawn_in_python(env.random_state), TracedCall(self._survey(), slots, inputs)
        with every_pair_near(env.simulator.world), traced.tracer.listening():
            outputs = call()
        if drawn_in_python(env.random_state) != drawn:
            drawn = drawn_in_python(env.random_state)
            place = place_where(lambda: drawn_in_python() != drawn, call)
            raise ObstacleError("it draws random numbers outside torch", place)
        if self._values() != before:
            raise self._changing(call, "a step changes")
        return traced.compile(outputs, self._survey(), self._target)

    def _changing(self, call: Callable[[], object], words: str) -> ObstacleError:
        """Once more, to find the line."""
        before, paths = self._values(), []

        def has_changed() -> bool:
            paths.append(first_difference(before, self._values()))
            return paths[-1] is not None

        place = place_where(has_changed, call)
        path = paths[-1] if place else first_difference(before, self._values())
        return ObstacleError(f"{words} {path or 'a value'}, which isn't a tensor", place)


@contextmanager
def every_pair_near(world: World) -> Iterator[None]:
    """VMAS passes over a pair that is apart in every env. A kernel knows only of its own."""
    collides, origin = world.collides, torch.zeros(world.batch_dim, world.dim_p)

    def if_near(one: Entity, other: Entity) -> bool:
        places = one.state.pos, other.state.pos
        one.state.pos = other.state.pos = origin
        try:
            return bool(collides(one, other))
        finally:
            one.state.pos, other.state.pos = places

    world.collides = if_near
    try:
        yield
    finally:
        del world.collides
