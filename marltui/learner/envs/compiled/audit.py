"""Having VMAS itself do what a kernel has just done, from the same state, and comparing the two.

The simulator is the env's own. No tracer has touched it, and it holds the kernel's state only as
values that were copied into its tensors.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from torch import Tensor

from marltui.errors import one_line
from marltui.learner.envs.auditing import DifferenceError
from marltui.learner.envs.compiled.comparison import Comparison, Mismatch
from marltui.learner.envs.compiled.kernel import Kernel
from marltui.learner.envs.compiled.obstacle import ObstacleError, place_of_return, place_where
from marltui.learner.envs.compiled.reset_pool import ResetPool
from marltui.learner.envs.compiled.runner import Runner
from marltui.learner.envs.compiled.state_scan import StateScan, first_difference
from marltui.learner.envs.compiled.state_table import Replacements, Slot, read_state
from marltui.learner.envs.compiled.variant import Compiled, Flat, flat_step, flat_views
from marltui.learner.envs.vmas import VmasEnvs
from marltui.learner.tensors import Tensors, move

_METHODS = {"terminated": "done"}
"""The scenario's method behind an output, unless it has the output's name."""


class Audit:
    def __init__(self, env: VmasEnvs, compiled: Compiled, runner: Runner) -> None:
        self._env, self._compiled, self._runner = env, compiled, runner
        self._comparisons = {
            kernel: Comparison(kernel, runner.variant, env.n_envs)
            for kernel in filter(None, (runner.step, runner.observe))
        }

    def step(self, actions: dict[str, Tensors], scan: StateScan, random_state: Any) -> StateScan:
        """Audit the step that the kernel has tried and not yet committed.

        The simulator holds the state from before it, and `random_state` is from then too.
        """
        runner, before = self._runner, scan.tensors()
        call = partial(flat_step, self._env, move(actions, "cpu"))
        states = random_state, self._env.get_random_state()
        after = self._replay("step", runner.step, runner.inputs(actions), call, *states)
        runner.replacements = Replacements.between(before, after)
        return after

    def reset(self, which: Tensor, pool: ResetPool, states: list[Any], is_whole: bool) -> StateScan:
        """Audit the envs that have taken their starts from the pool, and haven't been observed.

        `states` are the random states around the look's draws. A whole reset is of one filling.
        """

        def call() -> Flat:
            if is_whole:
                self._env.set_random_state(pool.random_state_of(0))
                self._env.begin_episodes(None)
            for index in [] if is_whole else which.nonzero().flatten().tolist():
                with pool.same_draws(index):
                    self._env.begin_episodes([index])
            self._env.set_random_state(states[0])
            return flat_views(self._env)

        assert self._runner.observe is not None
        return self._replay("reset", self._runner.observe, [], call, *states)

    def _replay(
        self,
        what: str,
        kernel: Kernel,
        inputs: list[Tensor],
        call: Callable[[], Flat],
        start: Any,
        end: Any,
    ) -> StateScan:
        env, runner, present = self._env, self._runner, self._env.get_random_state()
        steps = env.simulator.steps.long().tolist()

        def difference(words: str, index: int = 0, place: str = "") -> DifferenceError:
            when = f"on step {steps[index] + 1} of an episode"
            when = when if what == "step" else f"at a reset after step {steps[index]}"
            return DifferenceError(f"{when}, {words} {place}".strip())

        def again() -> None:
            with suppress(Exception):  # the call is repeated only to find a line
                with env.without_bookkeeping():
                    runner.unload(self._compiled.scan(env), has_moved_on=False)
                env.set_random_state(start)
                call()

        env.set_random_state(start)
        outside = env.drawn_outside_torch()
        try:
            outputs, scan = call(), self._compiled.scan(env)
        except ObstacleError as error:
            raise difference(str(error)) from error
        except Exception as error:
            raise difference(f"VMAS gave {one_line(error, with_place=True)}") from error
        values, values_now = self._compiled.values_of(scan), partial(self._compiled.values_in, env)
        if path := first_difference(runner.variant.values, values):
            place = place_where(lambda: values_now().get(path) != values.get(path), again)
            raise difference(f"the scenario changed {path}, which a kernel holds fixed", 0, place)
        if env.drawn_outside_torch() != outside:
            raise difference("the scenario drew random numbers outside torch")
        if odd := outputs.keys() ^ {port.key for port in kernel.code.outputs[:-1]}:
            raise difference(f"only one of VMAS and the kernel gave {'/'.join(min(odd))}")

        table = read_state(scan, runner.variant.slots)
        theirs = [outputs[port.key] for port in kernel.code.outputs[:-1]]
        if found := self._comparisons[kernel].first_mismatch(runner.state, inputs, theirs, table):
            words = f"{'/'.join(found.port.key)} of env {found.env} was {found.in_kernel:.7g} in "
            words += f"the kernel and {found.in_vmas:.7g} in VMAS"
            raise difference(words, found.env, self._place_of(found, again))
        if not env.get_random_state()[0].equal(end[0]):
            raise difference("VMAS and the kernel drew different amounts of random numbers")
        if misfit := runner.variant.memory.misfit(scan):
            raise difference(misfit)
        env.set_random_state(present)
        return scan

    def _place_of(self, found: Mismatch, again: Callable[[], None]) -> str:
        """Finds where the scenario returns that output, or first changes that tensor."""
        if not isinstance(slot := found.port, Slot):
            return place_of_return(_METHODS.get(slot.key[0], slot.key[0]), again)
        scan, seen = self._compiled.scan(self._env), list[Tensor]()

        def has_changed() -> bool:
            seen[1:] = [scan[slot.path].nan_to_num()]
            return not seen[0].equal(seen[-1])

        return place_where(has_changed, again)
