"""Which of a kernel's steps the audit replays.

The choice follows from the seed and from estimates of what things cost, and never from a clock. So
a resumed run audits the steps that the unbroken one would have.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marltui.learner.envs.compiled.variant import Variant
from marltui.learner.envs.grouped import EnvSettings

SHARE_OF_TIME = 0.03
"""For single steps, and as much again for whole episodes."""
OPENING_SECONDS = 1.5, 4.0
"""At first every step is audited, for as long as one episode takes but within these bounds."""
OPENING_BATCHES = 10
LONGEST_EPISODE = 2000
"""In steps. No more of a longer one is audited."""
# A run with small networks takes about so many seconds for each step, and for each env in it.
_RUN_STEP, _RUN_FRAME, _RUN_FRAME_ON_A_GPU = 8e-4, 2e-5, 1e-6
# An audit takes about so many for each of VMAS's operations, numbers and tensors.
_OPERATION, _NUMBER, _TENSOR = 3e-6, 3e-9, 5e-5
_RESET = 0.5
"""Auditing the reset of one env, in steps."""


@dataclass
class _Position:
    seed: int
    opening_left: float
    """In audited steps."""
    next_step: float = 0
    next_episode: float = 0
    """The first episode that begins after this step is audited whole."""
    followed: int | None = None
    """The env that is in such an episode."""
    followed_until: int = 0
    batches: int = 0


class Sample:
    def __init__(self, settings: EnvSettings, variant: Variant, max_steps: float) -> None:
        auditing, n_envs = settings.lineage.auditing, settings.n_envs
        frame = _RUN_FRAME_ON_A_GPU if auditing and auditing.trains_on_gpu else _RUN_FRAME
        seconds = _OPERATION * variant.n_operations + _TENSOR * len(variant.slots)
        seconds += _NUMBER * variant.n_numbers * n_envs
        self.gap = seconds / (_RUN_STEP + frame * n_envs) / SHARE_OF_TIME
        """So many of the run's steps pay for one that is audited."""
        self._episode = min(max_steps, LONGEST_EPISODE)
        least, most = (x / seconds for x in OPENING_SECONDS)
        opening = min(max(self._episode + 1, least), most) if settings.training else 0
        self._at, self._closing_step = _Position(settings.seed, opening), math.inf
        self.steps = torch.zeros((), dtype=torch.long, device=settings.device)
        """All that the envs have taken. Captured steps count here too."""
        self._at.next_step = self._chance(0, "step") * self.gap
        self._at.next_episode = (0.5 + self._chance(0, "episode")) * self.gap * self._episode
        self._steps_due, self._resets_due = (self.steps.double() for _ in range(2))
        self._publish()

    @property
    def takes_all(self) -> bool:
        return self._at.opening_left > 0 or self._at.followed is not None

    def is_due(self, over: Tensor) -> Tensor:
        """True if the host has to take the coming step, which ends the episodes that are `over`."""
        return self.steps >= self._resets_due.where(over.any(), self._steps_due)

    def is_closing(self) -> bool:
        """True for the run's last step, which is audited on top of the sample."""
        return int(self.steps) == self._closing_step

    def begin_batch(self, n_steps: int, is_last: bool) -> None:
        at = self._at
        at.batches += 1
        at.opening_left *= at.batches <= OPENING_BATCHES
        self._closing_step = int(self.steps) + n_steps - 1 if is_last else math.inf
        self._publish()

    def takes_step(self) -> bool:
        at, step = self._at, int(self.steps)
        if step >= at.followed_until:
            at.followed = None
        if not (self.takes_all or step >= at.next_step):
            return False
        if step >= at.next_step:
            at.next_step = step + 2 * self._chance(step, "step") * self.gap
        if self.takes_all:
            self._spend(1)
        self._publish()
        return True

    def takes_reset(self, which: Tensor, after_an_audit: bool, from_pool: bool) -> bool:
        """Hears of every reset that the host sees, since those begin and end audited episodes."""
        at, step, indices = self._at, int(self.steps), which.nonzero().flatten().tolist()
        if at.followed is None and step >= at.next_episode:
            at.followed = indices[int(self._chance(step, "env") * len(indices))]
            at.next_episode, at.followed_until = step, step + LONGEST_EPISODE
        taken = from_pool and (after_an_audit or self.takes_all)
        if taken:
            self._spend(_RESET * (1 + len(indices)))
        if at.followed in indices and at.followed_until < step + LONGEST_EPISODE:
            at.followed = None
        self._publish()
        return taken

    def state_dict(self) -> dict[str, Any]:
        return asdict(self._at) | {"steps": int(self.steps)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._at = _Position(**{key: x for key, x in state.items() if key != "steps"})
        self.steps.fill_(state["steps"])
        self._publish()

    def _spend(self, n_steps: float) -> None:
        if (at := self._at).opening_left > 0:
            at.opening_left -= n_steps
        elif at.followed is not None:
            at.next_episode += n_steps * self.gap
        else:
            at.next_step += n_steps * self.gap

    def _chance(self, step: int, purpose: str) -> float:
        return np.random.default_rng([self._at.seed, step, *purpose.encode()]).random()

    def _publish(self) -> None:
        self._steps_due.fill_(due := min(self._at.next_step, self._closing_step))
        self._resets_due.fill_(min(due, self._at.next_episode - 1))
