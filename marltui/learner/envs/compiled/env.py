"""VMAS envs that step in a kernel, under audit, and in VMAS wherever the kernel doesn't hold."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from marltui.config.sections.tasks import CustomTaskConfig
from marltui.errors import one_line
from marltui.learner.envs.auditing import Auditing
from marltui.learner.envs.compiled.audit import Audit
from marltui.learner.envs.compiled.kernel import Kernel
from marltui.learner.envs.compiled.reset_pool import ResetPool
from marltui.learner.envs.compiled.runner import Runner
from marltui.learner.envs.compiled.sampling import Sample
from marltui.learner.envs.compiled.shadows import TOO_LARGE
from marltui.learner.envs.compiled.variant import Compiled
from marltui.learner.envs.grouped import EnvSettings, OnDeviceStep, Outcome, Stretch, View
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.vmas import VmasEnvs
from marltui.learner.tensors import Tensors, leaves, map_tensors, move

# After each miss in a row, the kernel is tried again twice as late.
MOST_STEPS_LEFT_TO_VMAS = 64
# VMAS resets one env at a time, so a reset of more is audited only if it is of all.
MOST_ENVS_IN_AN_AUDITED_RESET = 64


class CompiledVmasEnvs(VmasEnvs):
    """While there is a `_runner`, that has the state, and the simulator's tensors are stale.

    The simulator is on the CPU, wherever the kernels are.
    """

    def __init__(self, settings: EnvSettings, compiled: Compiled) -> None:
        super().__init__(replace(settings, device=torch.device("cpu")))
        self.settings, self.device = settings, settings.device
        self.compiled, self.auditing = compiled, settings.carry_over.auditing or Auditing()
        self.uncompiled_because, first = None, compiled.variants[0]
        self._runners = {id(x): Runner(x, self.n_envs, self.device) for x in compiled.variants}
        self._audits = {x: Audit(self, compiled, x) for x in self._runners.values()}
        self._pool = ResetPool(compiled, self) if first.observe else None
        self._pool_serves_all = bool(first.observe) and first.resets_alike
        self._starts_taken = self._furthest_before = 0
        """How far the pool's furthest env got in the last batch, and where it was before that."""
        self.sample = Sample(settings, first, self.max_steps)
        self._runner: Runner | None = None
        self._level_at: int | None = None
        """The count of steps, if the simulator has done all that the kernel had done by then."""
        self._sampled_at: int | None = None
        self.latest_miss: str | None = None
        self._misses = self._steps_left_to_vmas = 0
        self._blank_views = move({name: self.blank_view(name) for name in self.groups}, self.device)
        self._before_each_step: list[list[Any]] = []
        self._n_steps = 1
        self._n_taken = torch.zeros(1, dtype=torch.long, device=self.device)
        self._may_reset = torch.ones((), dtype=torch.bool, device=self.device)

    def step(self, actions: dict[str, Tensors]) -> tuple[dict[str, Outcome], Tensor]:
        results = None
        if self._steps_left_to_vmas:
            self._steps_left_to_vmas -= 1
        elif runner := self._runner or self._take_over():
            results = self._step_in_kernel(runner, actions)
        self.sample.steps += 1
        if results is None:
            return move(super().step(move(actions, "cpu")), self.device)
        return self._outcomes(results)

    def reset(self, which: Tensor) -> dict[str, View]:
        runner, pool, on_host = self._runner, self._pool, which.cpu()
        everywhere = bool(on_host.all())
        from_pool = bool(runner and pool) and (self._pool_serves_all or not everywhere)
        is_whole = from_pool and everywhere and bool(pool and pool.is_in_step())
        is_brief = is_whole or int(on_host.sum()) <= MOST_ENVS_IN_AN_AUDITED_RESET
        after_an_audit = self._sampled_at == self.sample.steps
        is_audited = self.sample.takes_reset(
            on_host, after_an_audit, from_pool and is_brief, is_whole
        )
        if runner is None or pool is None or not from_pool:
            if runner is not None and pool is None and not everywhere:
                self.notices["resets"] = (
                    "Envs that end early are reset one at a time, which is slower: "
                    f"{self.compiled.slow_resets}."
                )
            self.hand_back()
            return move(super().reset(on_host), self.device)
        if (which & pool.is_empty).any():
            pool.top_up(max(pool.furthest, 1))  # as many again, so that it seldom runs dry
        if is_audited:
            self._update_simulator(runner)
        pool.take(which, runner.state)
        pool.furthest, self._level_at = int(pool.next.max()), None
        random_states = self._draw_for_a_look(runner, self.sample.steps)
        if not runner.can_look():
            self.hand_back()
            return move(self.observe(), self.device)
        if is_audited:
            self._scan = self._audits[runner].reset(on_host, pool, random_states, is_whole)
            self._level_at = self.sample.steps
        return self._views(runner.look())

    def reset_all(self) -> dict[str, View]:
        self.hand_back()
        return super().reset_all()

    def begin_stretch(self, n_steps: int) -> Stretch | None:
        if (runner := self._runner) is None or runner.replacements is None or self._misses:
            return None
        n_steps, may_reset = self.sample.unaudited(min(n_steps, self._n_steps))
        if not n_steps:
            return None
        self._n_taken.zero_()
        self._may_reset.fill_(may_reset)
        self._before_each_step = runner.draw_ahead(
            partial(self._draw_ahead, runner), n_steps, self._n_steps
        )
        return Stretch((id(runner), self._n_steps), n_steps)

    def step_on_device(self, actions: dict[str, Tensors], only_if: Tensor) -> OnDeviceStep:
        runner = self._runner
        assert runner is not None
        # Only the host can deal with a guard that fails after a reset.
        pool = None if runner.observe and runner.observe.code.guards else self._pool
        runner.take_draws(self._n_taken)
        outcomes, over = self._outcomes(results := runner.try_step(actions, only_if))
        numbers = leaves([results["reward"], results["observation"]])
        is_sound = torch.stack([x.sum() for x in numbers]).sum().isfinite()
        has_no_start = over if pool is None else over & (pool.is_empty | ~self._may_reset)
        taken = only_if & is_sound & ~((results["failed"] > 0) | has_no_start).any()
        runner.commit(taken := taken if self._pool_serves_all else taken & ~over.all())
        self._n_taken += taken
        seen = results["observation"]
        if pool is not None:
            pool.take(which := over & taken, runner.state)
            anew = runner.look(only_if=(any_reset := which.any()))
            seen = map_tensors(lambda new, old: new.where(any_reset, old), anew, seen)
        return OnDeviceStep(outcomes, over, self._views(seen), taken)

    def end_stretch(self) -> int:
        pool, counts = self._pool, self._n_taken
        counts = counts if pool is None else torch.cat([counts, pool.next.amax()[None]])
        n_taken, *furthest = counts.tolist()
        if pool is not None:
            [pool.furthest] = furthest
        if n_taken < len(self._before_each_step):
            self.set_random_state(self._before_each_step[n_taken])
        self.sample.steps += n_taken
        return int(n_taken)

    def begin_batch(self, n_steps: int, is_last: bool) -> None:
        self.sample.begin_batch(n_steps, is_last)
        self._n_steps, pool, is_users = (
            n_steps,
            self._pool,
            isinstance(self.settings.task, CustomTaskConfig),
        )
        if (
            is_users
            and self._runner
            and self.compiled.values_in(self) != self._runner.variant.values
        ):
            self.hand_back()
        if pool is not None and self._runner is not None:
            by_the_limit = math.ceil(n_steps / self.max_steps) * self._pool_serves_all
            # Starts that are left over stay for the next batch, so a margin costs nothing.
            margin = 2 if pool.n_fillings and pool.furthest else 0
            pool.top_up(max(by_the_limit, self._starts_taken) + margin)
        self._furthest_before = pool.furthest if pool else 0

    def end_batch(self) -> None:
        if self._pool is None:  # a reset may have chosen another variant, or VMAS does it anyway
            self.hand_back()
        else:
            self._starts_taken = max(self._pool.furthest - self._furthest_before, 0)

    def hand_back(self) -> None:
        if self._runner is not None:
            self._update_simulator(self._runner)
            self._runner = None
        if self._pool is not None:  # what runs next may change what a reset does
            self._pool.empty()

    def render(self) -> Picture:
        if self._runner is not None:
            self._update_simulator(self._runner)
        return super().render()

    def state_dict(self) -> dict[str, Any]:
        """The kernel keeps the state, so that a checkpoint changes nothing in the run."""
        if self._runner is not None:
            self._update_simulator(self._runner)
        return super().state_dict() | {
            "misses": (self._misses, self._steps_left_to_vmas),
            "sample": self.sample.state_dict(),
            "starts_taken": self._starts_taken,
            "pool": self._pool.state_dict() if self._pool and self._runner else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The state may be that of uncompiled envs."""
        self.hand_back()
        super().load_state_dict(state)
        self._misses, self._steps_left_to_vmas = state.get("misses", (0, 0))
        self._starts_taken = state.get("starts_taken", 0)
        if "sample" in state:
            self.sample.load_state_dict(state["sample"])
        if state.get("pool") and self._pool is not None and self._take_over():
            self._pool.load_state_dict(state["pool"])

    def _draw_for(self, kernel: Kernel | None, draws: list[Tensor] | None = None) -> list[Any]:
        """Draw the random numbers that VMAS would draw. Returns the random state from before."""
        before = self.get_random_state()
        if kernel is not None and kernel.code.draws:
            (generator := torch.Generator()).set_state(before[0])
            kernel.draw(generator, draws)
            self.set_random_state([generator.get_state(), *before[1:]])
        return before

    def _draw_for_a_look(
        self, runner: Runner, step: int, into: list[Tensor] | None = None
    ) -> list[Any]:
        """These have a stream for each step, since a stretch draws them whether or not it resets.

        Returns the random states around them.
        """
        assert runner.observe is not None
        before = (generator := torch.Generator().manual_seed(self.sample.seed_of(step))).get_state()
        runner.observe.draw(generator, into)
        return [[state, *self.random_state[1:]] for state in (before, generator.get_state())]

    def _draw_ahead(self, runner: Runner, step: int, into: list[list[Tensor]]) -> list[Any]:
        if runner.observe is not None:
            self._draw_for_a_look(runner, self.sample.steps + step + 1, into[1])
        return self._draw_for(runner.step, into[0])

    def _step_in_kernel(self, runner: Runner, actions: dict[str, Tensors]) -> dict[str, Any] | None:
        """Returns None if VMAS has to take the step."""
        random_state, results = self._draw_for(runner.step), runner.try_step(actions)
        if guard := int(results["failed"].max()):
            # VMAS must draw the same numbers, or what trips a guard would happen too seldom.
            self.set_random_state(random_state)
            self.hand_back()
            self._miss(runner.variant.step.guards[guard - 1])
            return None
        is_sampled = self.sample.takes_step()
        if is_sampled or self.sample.is_closing() or runner.replacements is None:
            self._update_simulator(runner)
            self._scan = self._audits[runner].step(actions, self._scan, random_state)
            self._level_at = self.sample.steps + 1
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
            self._runner, self._level_at = runner, self.sample.steps
        return self._runner

    def _update_simulator(self, runner: Runner) -> None:
        with self.without_bookkeeping():
            runner.unload(self._scan, has_moved_on=self._level_at != self.sample.steps)

    def _miss(self, cause: str) -> None:
        self.latest_miss = cause
        self._steps_left_to_vmas = min(2**self._misses - 1, MOST_STEPS_LEFT_TO_VMAS)
        if self._steps_left_to_vmas < MOST_STEPS_LEFT_TO_VMAS:
            self._misses += 1
        else:
            self.uncompiled_because = cause
            words = f"The simulator has left its kernel for now, so it is slower: {cause}."
            self.notices.setdefault("compiled", words)

    def _outcomes(self, results: dict[str, Any]) -> tuple[dict[str, Outcome], Tensor]:
        rewards, terminated, infos = results["reward"], results["terminated"], results["info"]
        outcomes = {
            name: Outcome(rewards[name], terminated[name], view, infos.get(name, {}))
            for name, view in self._views(results["observation"]).items()
        }
        return outcomes, results["done"] | (results["steps"] >= self.max_steps)

    def _views(self, seen: dict[str, Tensors]) -> dict[str, View]:
        return {name: View(seen[name], *blank[1:]) for name, blank in self._blank_views.items()}
