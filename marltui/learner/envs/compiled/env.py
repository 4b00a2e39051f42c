"""VMAS envs that step in a kernel, and in VMAS itself wherever the kernel doesn't hold."""

from typing import Any

import torch
from torch import Tensor

from marltui.learner.envs.compiled.cache import compiled_for
from marltui.learner.envs.compiled.kernel import LANES, Code, Kernel
from marltui.learner.envs.compiled.survey import read_state, write_state
from marltui.learner.envs.compiled.variant import (
    Variant,
    by_env,
    first_difference,
    in_blocks,
    nested,
    outcomes_in,
)
from marltui.learner.envs.grouped import EnvSettings, Outcome, View
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.vmas import VmasEnvs
from marltui.learner.tensors import Tensors

# After each miss in a row, the kernel is tried again twice as late.
MOST_STEPS_LEFT_TO_VMAS = 64


class CompiledVmasEnvs(VmasEnvs):
    """While there is a `_state`, the simulator's own tensors are out of date."""

    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(settings)
        self.compiled = compiled_for(self, settings)
        if self.compiled.obstacle:
            self.notices["compiled"] = (
                f"The simulator isn't compiled, so it runs slower: {self.compiled.obstacle}."
            )
        self._state: Tensor | None = None
        self._kernels: dict[int, Kernel] = {}
        self._misses = self._steps_left_to_vmas = 0
        self._spares: list[Tensor] = []
        self._spares_used = torch.zeros(self.n_envs, dtype=torch.long, device=self.device)
        self._blank_views = {name: self.blank_view(name) for name in self.groups}

    def step(self, actions: dict[str, Tensors]) -> tuple[dict[str, Outcome], Tensor]:
        if self._steps_left_to_vmas:
            self._steps_left_to_vmas -= 1
        elif self._state is not None or self._take_over():
            ports = self._variant.step.inputs
            inputs = [
                actions[x.key[0]][x.key[1]].to(getattr(torch, x.dtype)).contiguous() for x in ports
            ]
            if results := self._run(self._variant.step, inputs):
                self._misses = 0
                over = results["done"] | (results["steps"] >= self._max_steps)
                return dict(outcomes_in(results, self._views(results))), over
        return super().step(actions)

    def reset(self, which: Tensor) -> dict[str, View]:
        if self._state is None or self._variant.observe is None or which.all():
            if self._state is not None and self.compiled.slow_resets and not which.all():
                self.notices["resets"] = (
                    "Envs that end early are reset one at a time, which is slower: "
                    f"{self.compiled.slow_resets}."
                )
            self._hand_back()
            return super().reset(which)
        envs = which.nonzero().flatten()
        used = self._spares_used[envs]
        if used.max() == len(self._spares):
            self._spares.append(self._fresh_states())
        self._spares_used[envs] = used + 1
        fresh = torch.stack(
            [self._spares[n][env] for n, env in zip(used.tolist(), envs.tolist(), strict=True)]
        )
        self._state[envs[:, None] // LANES, self._reset_rows, envs[:, None] % LANES] = fresh
        results = self._run(self._variant.observe, [])
        return self._views(results) if results else self.observe()

    def end_batch(self) -> None:
        self._hand_back()
        self._spares.clear()  # so that checkpoints needn't hold them
        self._spares_used.zero_()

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

    def _take_over(self) -> bool:
        if not self.compiled.variants:
            return False
        if (variant := self.compiled.variant_for(survey := self.compiled.survey(self))) is None:
            path = first_difference(
                self.compiled.variants[0].values, self.compiled.values_of(survey)
            )
            self._miss(f"{path} isn't as it was compiled")
            return False
        self._variant: Variant = variant
        self._survey = survey
        self._reset_rows = torch.tensor(variant.reset_rows, dtype=torch.long, device=self.device)
        self._state = in_blocks(read_state(survey, variant.slots, self.n_envs, self.device))
        return True

    def _hand_back(self) -> None:
        if self._state is not None:
            write_state(self._survey, self._variant.slots, by_env(self._state, self.n_envs))
            self._state = None

    def _run(self, code: Code, inputs: list[Tensor]) -> dict[str, Any] | None:
        """None if a guard has failed. The simulator then has the state from before."""
        assert self._state is not None
        if (kernel := self._kernels.get(id(code))) is None:
            kernel = self._kernels[id(code)] = Kernel(code, self.n_envs, self.device)
        outputs = kernel(self._state, inputs)
        if failed := int(outputs[-1].max()):
            self._hand_back()
            self._miss(f"Python branches on a tensor's values {code.guards[failed - 1]}")
            return None
        kernel.commit(self._state)
        return nested(code, outputs)

    def _miss(self, cause: str) -> None:
        self._steps_left_to_vmas = min(2**self._misses - 1, MOST_STEPS_LEFT_TO_VMAS)
        if self._steps_left_to_vmas < MOST_STEPS_LEFT_TO_VMAS:
            self._misses += 1
        else:
            words = f"The simulator has left its kernel for now, so it runs slower: {cause}."
            self.notices.setdefault("compiled", words)

    def _fresh_states(self) -> Tensor:
        self.begin_episodes(None)
        self._survey = self.compiled.survey(self)
        table = read_state(self._survey, self._variant.slots, self.n_envs, self.device)
        return table[:, self._reset_rows]

    def _views(self, results: dict[str, Any]) -> dict[str, View]:
        seen = results["observation"]
        return {name: View(seen[name], *blank[1:]) for name, blank in self._blank_views.items()}
