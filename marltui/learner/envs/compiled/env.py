"""VMAS envs that step in a kernel, under audit, and in VMAS wherever the kernel doesn't hold."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from marltui.errors import one_line
from marltui.learner.envs.auditing import Auditing
from marltui.learner.envs.compiled.audit import Audit
from marltui.learner.envs.compiled.kernel import Kernel
from marltui.learner.envs.compiled.reset_pool import ResetPool
from marltui.learner.envs.compiled.runner import Runner
from marltui.learner.envs.compiled.sampling import Sample
from marltui.learner.envs.compiled.shadows import TOO_LARGE
from marltui.learner.envs.compiled.variant import Compiled
from marltui.learner.envs.grouped import EnvSettings, Outcome, Unattended, View
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.vmas import VmasEnvs
from marltui.learner.tensors import Tensors, map_tensors

# After each miss in a row, the kernel is tried again twice as late.
MOST_STEPS_LEFT_TO_VMAS = 64


class CompiledVmasEnvs(VmasEnvs):
    """While there is a `_runner`, it has the state, and the simulator's tensors are out of date."""

    def __init__(self, settings: EnvSettings, compiled: Compiled) -> None:
        super().__init__(settings)
        self.compiled, self.auditing = compiled, settings.lineage.auditing or Auditing()
        self.uncompiled_because, first = None, compiled.variants[0]
        self._runners = {id(x): Runner(x, self.n_envs, self.device) for x in compiled.variants}
        self._audits = {x: Audit(self, compiled, x) for x in self._runners.values()}
        self._pool = ResetPool(compiled, self) if first.observe else None
        self.sample = Sample(settings, first, self.max_steps)
        self._runner: Runner | None = None
        self._level_at: int | None = None
        """The count of steps, if the simulator has done all that the kernel had done by then."""
        self._sampled_at: int | None = None
        self.latest_miss: str | None = None
        self._misses = self._steps_left_to_vmas = 0
        self._blank_views = {name: self.blank_view(name) for name in self.groups}

    def step(self, actions: dict[str, Tensors]) -> tuple[dict[str, Outcome], Tensor]:
        results = None
        if self._steps_left_to_vmas:
            self._steps_left_to_vmas -= 1
        elif runner := self._runner or self._take_over():
            results = self._step_in_kernel(runner, actions)
        self.sample.steps += 1
        return super().step(actions) if results is None else self._outcomes(results)

    def reset(self, which: Tensor) -> dict[str, View]:
        runner, pool, everywhere = self._runner, self._pool, bool(which.all())
        from_pool = not (runner is None or pool is None or everywhere)
        after_an_audit = self._sampled_at == int(self.sample.steps)
        is_audited = self.sample.takes_reset(which, after_an_audit, from_pool)
        if runner is None or pool is None or everywhere:
            if runner is not None and not everywhere:
                self.notices["resets"] = (
                    "Envs that end early are reset one at a time, which is slower: "
                    f"{self.compiled.slow_resets}."
                )
            self._hand_back()
            return super().reset(which)
        if (which & (pool.n_left == 0)).any():
            pool.fill()
        if is_audited:
            self._update_simulator(runner)
        pool.take(which, runner.state)
        random_state, self._level_at = self._draw_for(runner.observe), None
        if not runner.can_look():
            self.set_random_state(random_state)
            self._hand_back()
            return self.observe()
        if is_audited:
            self._scan = self._audits[runner].reset(which, pool, random_state)
            self._level_at = int(self.sample.steps)
        return self._views(runner.look())

    def unattended_kind(self) -> Hashable:
        if self._runner is None or self._misses or self.sample.takes_all:
            return None
        variant = self._runner.variant
        draws = variant.step.draws or (variant.observe and variant.observe.draws)
        return None if draws else id(variant)

    def step_unattended(self, actions: dict[str, Tensors], only_if: Tensor) -> Unattended:
        runner = self._runner
        assert runner is not None
        # Only the host can deal with a guard that fails after a reset.
        pool = None if runner.observe and runner.observe.code.guards else self._pool
        outcomes, over = self._outcomes(results := runner.try_step(actions, only_if))
        is_stuck = (results["failed"] > 0) | (over if pool is None else over & (pool.n_left == 0))
        runner.commit(taken := only_if & ~(is_stuck.any() | over.all() | self.sample.is_due(over)))
        self.sample.steps.add_(taken)
        seen = results["observation"]
        if pool is not None:
            pool.take(which := over & taken, runner.state)
            anew = runner.look(only_if=(any_reset := which.any()))
            seen = map_tensors(lambda new, old: new.where(any_reset, old), anew, seen)
        return Unattended(outcomes, over, self._views(seen), taken)

    def begin_batch(self, n_steps: int, is_last: bool) -> None:
        self.sample.begin_batch(n_steps, is_last)

    def end_batch(self) -> None:
        self._hand_back()

    def render(self) -> Picture:
        self._hand_back()
        return super().render()

    def state_dict(self) -> dict[str, Any]:
        self.end_batch()
        misses = self._misses, self._steps_left_to_vmas
        return super().state_dict() | {"misses": misses, "sample": self.sample.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.end_batch()
        super().load_state_dict(state)
        self._misses, self._steps_left_to_vmas = state.get("misses", (0, 0))
        if "sample" in state:
            self.sample.load_state_dict(state["sample"])

    def _step_in_kernel(self, runner: Runner, actions: dict[str, Tensors]) -> dict[str, Any] | None:
        """None if VMAS has to take the step."""
        random_state, results = self._draw_for(runner.step), runner.try_step(actions)
        if guard := int(results["failed"].max()):
            # VMAS must draw the same numbers, or what trips a guard would happen too seldom.
            self.set_random_state(random_state)
            self._hand_back()
            self._miss(runner.variant.step.guards[guard - 1])
            return None
        is_sampled = self.sample.takes_step()
        if is_sampled or self.sample.is_closing() or runner.replacements is None:
            self._update_simulator(runner)
            self._scan = self._audits[runner].step(actions, self._scan, random_state)
            self._level_at = int(self.sample.steps) + 1
            runner.try_step(actions)  # the audit has run the kernel on other states
        if is_sampled:
            self.auditing.steps += 1
            self._sampled_at = self._level_at
        runner.commit()
        self._misses, self.uncompiled_because = 0, None
        return results

    def _take_over(self) -> Runner | None:
        try:
            self._scan = self.compiled.scan(self)
            variant = self.compiled.variant_for(self._scan)
        except Exception as error:
            variant = f"scanning the scenario gave {one_line(error)}"
        if isinstance(variant, str):
            self._miss(variant)
        elif not (runner := self._runners[id(variant)]).load(self._scan):
            self._miss(TOO_LARGE)
        else:
            self._runner, self._level_at = runner, int(self.sample.steps)
        return self._runner

    def _update_simulator(self, runner: Runner) -> None:
        with self.without_bookkeeping():
            runner.unload(self._scan, has_moved_on=self._level_at != int(self.sample.steps))

    def _hand_back(self) -> None:
        if self._runner is not None:
            self._update_simulator(self._runner)
            self._runner = None
        if self._pool is not None:  # what runs next may change what a reset does
            self._pool.empty()

    def _miss(self, cause: str) -> None:
        self.latest_miss = cause
        self._steps_left_to_vmas = min(2**self._misses - 1, MOST_STEPS_LEFT_TO_VMAS)
        if self._steps_left_to_vmas < MOST_STEPS_LEFT_TO_VMAS:
            self._misses += 1
        else:
            self.uncompiled_because = cause
            words = f"The simulator has left its kernel for now, so it is slower: {cause}."
            self.notices.setdefault("compiled", words)

    def _draw_for(self, kernel: Kernel | None) -> list[Any]:
        """The random numbers that VMAS would draw. Returns the random state from before."""
        before = self.get_random_state()
        if kernel is not None and kernel.code.draws:
            (generator := torch.Generator(self.device)).set_state(before[0])
            kernel.draw(generator)
            self.set_random_state([generator.get_state(), *before[1:]])
        return before

    def _outcomes(self, results: dict[str, Any]) -> tuple[dict[str, Outcome], Tensor]:
        rewards, terminated, infos = results["reward"], results["terminated"], results["info"]
        outcomes = {
            name: Outcome(rewards[name], terminated[name], view, infos.get(name, {}))
            for name, view in self._views(results["observation"]).items()
        }
        return outcomes, results["done"] | (results["steps"] >= self.max_steps)

    def _views(self, seen: dict[str, Tensors]) -> dict[str, View]:
        return {name: View(seen[name], *blank[1:]) for name, blank in self._blank_views.items()}
