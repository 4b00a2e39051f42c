"""Which of a kernel's steps the audit replays.

The choice follows from the seed and from estimates of what things cost, and never from a clock. So
a resumed run audits the steps that the unbroken one would have.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from torch import Tensor

from marltui.learner.envs.auditing import Auditing
from marltui.learner.envs.compiled.variant import Variant
from marltui.learner.envs.grouped import EnvSettings
from marltui.learner.randomness import derive_seed

SHARE_OF_TIME = 0.03
"""Single steps get this share of a run's time, and whole episodes as much again."""
OPENING_SECONDS = 1.5, 4.0
"""At first every step is audited, for as long as one episode takes but within these bounds."""
OPENING_BATCHES = 10
LONGEST_EPISODE = 2000
"""No more than this many steps of an episode are audited."""
# A run takes about so many seconds for each step, for each env in it, and for each multiplication.
_RUN_STEP, _RUN_FRAME, _MULTIPLICATION = 1e-4, 3e-6, 2e-11
# A run that takes longer than this for a step and for a frame is audited no more often for it.
_SLOW_STEP, _SLOW_FRAME = 8e-4, 2e-5
# An audit takes about so many seconds for each of VMAS's operations, numbers and tensors.
_OPERATION, _NUMBER, _TENSOR = 3e-6, 3e-9, 5e-5
_RESET = 0.5
"""The cost of auditing the reset of one env, in audited steps."""


@dataclass
class _Position:
    seed: int
    opening_left: float
    """How many steps of the opening are still to be audited."""
    next_step: float = 0
    next_episode: float = 0
    """The first episode that begins after this step is audited whole."""
    followed: int | None = None
    """The env that is in such an episode."""
    followed_until: int = 0
    batches: int = 0


class Sample:
    def __init__(self, settings: EnvSettings, variant: Variant, max_steps: float) -> None:
        self._auditing, self._n_envs = settings.carry_over.auditing or Auditing(), settings.n_envs
        seconds = _OPERATION * variant.n_operations + _TENSOR * len(variant.slots)
        self._seconds = seconds = seconds + _NUMBER * variant.n_numbers * self._n_envs
        self._episode = min(max_steps, LONGEST_EPISODE)
        least, most = (x / seconds for x in OPENING_SECONDS)
        has_opening = settings.training and self._auditing.has_opening
        opening = min(max(self._episode + 1, least), most) if has_opening else 0
        self._at, self._closing_step = _Position(settings.seed, opening), math.inf
        self.steps = 0
        """The count of all steps that the envs have taken, captured ones included."""
        gap = self._gap_at(math.inf)  # since the networks come after the envs
        self._at.next_step = self._chance(0, "step") * gap
        self._at.next_episode = (0.5 + self._chance(0, "episode")) * gap * self._episode

    @property
    def gap(self) -> float:
        """So many of the run's steps pay for one that is audited."""
        return self._gap_at(_RUN_FRAME + _MULTIPLICATION * self._auditing.multiplications)

    @property
    def takes_all(self) -> bool:
        return self._at.opening_left > 0 or self._at.followed is not None

    def unaudited(self, n_steps: int) -> tuple[int, bool]:
        """How many of the coming steps need no host, and whether they may reset an env too."""
        due = self.steps if self.takes_all else min(self._at.next_step, self._closing_step)
        if may_reset := self.steps < self._at.next_episode - 1:
            due = min(due, self._at.next_episode - 1)
        return min(max(math.ceil(due - self.steps), 0), n_steps), may_reset

    def is_closing(self) -> bool:
        """True for the run's last step, which is audited on top of the sample."""
        return self.steps == self._closing_step

    def begin_batch(self, n_steps: int, is_last: bool) -> None:
        at = self._at
        at.batches += 1
        at.opening_left *= at.batches <= OPENING_BATCHES
        self._closing_step = self.steps + n_steps - 1 if is_last else math.inf

    def takes_step(self) -> bool:
        at, step = self._at, self.steps
        if step >= at.followed_until:
            at.followed = None
        if not (self.takes_all or step >= at.next_step):
            return False
        if step >= at.next_step:
            at.next_step = step + 2 * self._chance(step, "step") * self.gap
        if self.takes_all:
            self._spend(1)
        return True

    def takes_reset(
        self, which: Tensor, after_an_audit: bool, from_pool: bool, is_whole: bool
    ) -> bool:
        """Call this for every reset that the host sees, since resets bound the audited episodes."""
        at, step, indices = self._at, self.steps, which.nonzero().flatten().tolist()
        if at.followed is None and step >= at.next_episode:
            at.followed = indices[int(self._chance(step, "env") * len(indices))]
            at.next_episode, at.followed_until = step, step + LONGEST_EPISODE
        taken = from_pool and (after_an_audit or self.takes_all)
        if taken:
            self._spend(_RESET * (2 if is_whole else 1 + len(indices)))
        if at.followed in indices and at.followed_until < step + LONGEST_EPISODE:
            at.followed = None
        return taken

    def seed_of(self, step: int) -> int:
        return derive_seed(self._at.seed, "look", step)

    def state_dict(self) -> dict[str, Any]:
        return asdict(self._at) | {"steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._at = _Position(**{key: x for key, x in state.items() if key != "steps"})
        self.steps = state["steps"]

    def _gap_at(self, seconds_a_frame: float) -> float:
        step = min(
            _RUN_STEP + seconds_a_frame * self._n_envs, _SLOW_STEP + _SLOW_FRAME * self._n_envs
        )
        return self._seconds / step / SHARE_OF_TIME

    def _spend(self, n_steps: float) -> None:
        if (at := self._at).opening_left > 0:
            at.opening_left -= n_steps
        elif at.followed is not None:
            at.next_episode += n_steps * self.gap
        else:
            at.next_step += n_steps * self.gap

    def _chance(self, step: int, purpose: str) -> float:
        return np.random.default_rng([self._at.seed, step, *purpose.encode()]).random()
