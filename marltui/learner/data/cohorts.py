"""Which episodes an iteration reports, so that short ones aren't overcounted.

The episodes that have just ended are mostly short ones, while the envs are still in step. So an
episode waits until all that began no later than it have ended too.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from marltui.learner.data.episodes import Tally, episode_metrics, joined, spread_metrics
from marltui.learner.data.summary import Summary
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.tensors import take

# Nothing waits for an episode past this and past `task.max_steps`, since it may never end.
MOST_STEPS_WAITED = 2000


class Cohorts:
    def __init__(self, state: list[Any] | None = None) -> None:
        self._waiting = [Tally(*state[0])] if state else []
        """The steps at which an episode ended or an agent left, as `[steps, ...]`."""
        self._ages: Tensor = state[1] if state else torch.zeros(0)
        """How many steps ago the episode of each began."""
        self._envs: Tensor = state[2] if state else torch.zeros(0, dtype=torch.long)

    def metrics(
        self, summary: Summary, specs: Mapping[str, GroupSpec], max_steps: int | None
    ) -> dict[str, float]:
        """Takes each batch in turn."""
        tally, n_steps = summary.steps, summary.times[0, -1] + 1
        n_envs, happens = len(tally.over), tally.something_ends
        ages = (tally.length + (n_steps - 1 - summary.times)).nan_to_num(torch.inf)
        ages = torch.cat([self._ages + n_steps, ages[happens]])
        envs = torch.cat([self._envs, happens.nonzero()[:, 0]])
        ends = joined([*self._waiting, take(tally, happens)])

        lengths = tally.length[:, -1].masked_fill(tally.over[:, -1], 0)
        ready = ages > lengths.where(lengths <= max(max_steps or 0, MOST_STEPS_WAITED), 0).max()
        # A mean of a few would make the curve jump. Counting episodes would favour short ones.
        if 2 * len(envs[ready].unique()) < n_envs:
            ready = torch.zeros_like(ready)
        self._waiting, done = [take(ends, ~ready)], take(ends, ready)
        self._ages, self._envs = ages[~ready], envs[~ready]
        by_episode = episode_metrics(done, specs) | spread_metrics(done)
        return {key: x for key, x in by_episode.items() if not key.startswith("info/")}

    def state_dict(self) -> list[Any] | None:
        return [list(self._waiting[0]), self._ages, self._envs] if len(self._ages) else None
