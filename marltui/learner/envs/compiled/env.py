"""VMAS envs that step in a kernel, and in VMAS itself wherever the kernel doesn't hold."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from marltui.learner.envs.compiled.cache import compiled_for
from marltui.learner.envs.compiled.runner import Runner
from marltui.learner.envs.compiled.variant import first_difference
from marltui.learner.envs.grouped import EnvSettings, Outcome, Unattended, View
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.vmas import VmasEnvs
from marltui.learner.tensors import Tensors, map_tensors

# After each miss in a row, the kernel is tried again twice as late.
MOST_STEPS_LEFT_TO_VMAS = 64


class CompiledVmasEnvs(VmasEnvs):
    """While there is a `_runner`, it has the state, and the simulator's tensors are out of date."""

    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(settings)
        self.compiled = compiled_for(self, settings)
        if obstacle := self.compiled.obstacle:
            self.notices["compiled"] = f"The simulator isn't compiled, so it is slower: {obstacle}."
        self._runners = {id(x): Runner(x, self.n_envs, self.device) for x in self.compiled.variants}
        self._runner: Runner | None = None
        self._misses = self._steps_left_to_vmas = 0
        self._blank_views = {name: self.blank_view(name) for name in self.groups}
        self._generator = torch.Generator()
        if self.device.type == "cuda":  # where VMAS has no random state of its own
            self._generator = torch.cuda.default_generators[self.device.index]

    def step(self, actions: dict[str, Tensors]) -> tuple[dict[str, Outcome], Tensor]:
        if self._steps_left_to_vmas:
            self._steps_left_to_vmas -= 1
        elif runner := self._runner or self._take_over():
            # VMAS must draw the same numbers, or what trips a guard would happen too seldom.
            drawn = self._begin_drawing() if runner.variant.step.draws else None
            results = runner.try_step(actions, self._generator)
            if not (guard := int(results["failed"].max())):
                runner.commit()
                self._misses = 0
                if drawn is not None:
                    self._end_drawing()
                return self._outcomes(results)
            if drawn is not None:
                self._generator.set_state(drawn)
            self._hand_back()
            self._miss(f"Python branches on a tensor {runner.variant.step.guards[guard - 1]}")
        return super().step(actions)

    def reset(self, which: Tensor) -> dict[str, View]:
        runner, everywhere = self._runner, bool(which.all())
        if runner is None or runner.variant.observe is None or everywhere:
            if runner is not None and not everywhere:
                self.notices["resets"] = (
                    "Envs that end early are reset one at a time, which is slower: "
                    f"{self.compiled.slow_resets}."
                )
            self._hand_back()
            return super().reset(which)
        if (which & (runner.n_spares == 0)).any():
            self.begin_episodes(None)
            self._survey = self.compiled.survey(self)
            runner.add_spares(self._survey)
        self._begin_drawing()
        observations = runner.reset(which, self._generator)
        self._end_drawing()
        return self._views(observations)

    def unattended_kind(self) -> Hashable:
        if self._runner is None or self._misses:
            return None
        variant = self._runner.variant
        draws = variant.step.draws or (variant.observe and variant.observe.draws)
        return None if draws else id(variant)

    def step_unattended(self, actions: dict[str, Tensors], only_if: Tensor) -> Unattended:
        runner = self._runner
        assert runner is not None
        outcomes, over = self._outcomes(results := runner.try_step(actions, only_if=only_if))
        is_stuck = (results["failed"] > 0) | (over & (runner.n_spares == 0))
        runner.commit(taken := only_if & ~(is_stuck.any() | over.all()))
        seen = results["observation"]
        if runner.variant.observe is not None:
            which = over & taken
            anew = runner.reset(which, only_if=(any_reset := which.any()))
            seen = map_tensors(lambda new, old: new.where(any_reset, old), anew, seen)
        return Unattended(outcomes, over, self._views(seen), taken)

    def end_batch(self) -> None:
        self._hand_back()
        for runner in self._runners.values():
            runner.n_spares.zero_()  # so that checkpoints needn't hold them

    def render(self) -> Picture:
        self._hand_back()
        return super().render()

    def state_dict(self) -> dict[str, Any]:
        self.end_batch()
        return super().state_dict() | {"misses": (self._misses, self._steps_left_to_vmas)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.end_batch()
        super().load_state_dict(state)
        self._misses, self._steps_left_to_vmas = state.get("misses", (0, 0))

    def _take_over(self) -> Runner | None:
        if not (compiled := self.compiled).variants:
            return None
        self._survey = compiled.survey(self)
        if (variant := compiled.variant_for(self._survey)) is None:
            path = first_difference(compiled.variants[0].values, compiled.values_of(self._survey))
            self._miss(f"{path} isn't as it was compiled")
            return None
        self._runner = self._runners[id(variant)]
        self._runner.load(self._survey)
        return self._runner

    def _hand_back(self) -> None:
        if self._runner is not None:
            self._runner.unload(self._survey)
            self._runner = None

    def _miss(self, cause: str) -> None:
        self._steps_left_to_vmas = min(2**self._misses - 1, MOST_STEPS_LEFT_TO_VMAS)
        if self._steps_left_to_vmas < MOST_STEPS_LEFT_TO_VMAS:
            self._misses += 1
        else:
            words = f"The simulator has left its kernel for now, so it is slower: {cause}."
            self.notices.setdefault("compiled", words)

    def _begin_drawing(self) -> Tensor:
        if self.device.type == "cpu":
            self._generator.set_state(self.random_state[0])
        return self._generator.get_state()

    def _end_drawing(self) -> None:
        if self.device.type == "cpu":
            self.random_state[0] = self._generator.get_state()

    def _outcomes(self, results: dict[str, Any]) -> tuple[dict[str, Outcome], Tensor]:
        rewards, terminated, infos = results["reward"], results["terminated"], results["info"]
        outcomes = {
            name: Outcome(rewards[name], terminated[name], view, infos.get(name, {}))
            for name, view in self._views(results["observation"]).items()
        }
        return outcomes, results["done"] | (results["steps"] >= self.max_steps)

    def _views(self, seen: dict[str, Tensors]) -> dict[str, View]:
        return {name: View(seen[name], *blank[1:]) for name, blank in self._blank_views.items()}
