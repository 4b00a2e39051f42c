"""Each episode's sum of the numbers in `info`, though an episode may span several batches."""

from typing import Any

import torch
from torch import Tensor

from marltui.learner.data.summary import Summary
from marltui.learner.tensors import Tensors, map_tensors


class InfoSums:
    def __init__(self, state: list[Any] | None = None) -> None:
        copied: Any = map_tensors(Tensor.clone, state) if state else [{}, torch.tensor(False)]
        self._so_far: dict[str, Tensors] = copied[0]
        """By group and key, `[envs, agents]`, for the episodes under way."""
        self._is_whole: Tensor = copied[1]
        """Whether each of those has been followed from its start."""

    def completed(self, summary: Summary) -> Summary:
        """Takes each stretch of steps in turn, and makes its sums start anew with each episode."""
        tally = summary.steps
        is_new, places = tally.length[:, 0] == 1, torch.arange(tally.over.shape[1])
        # The place after the last end so far, or 0.
        after_end = ((places + 1) * tally.over).cummax(1).values
        starts = torch.nn.functional.pad(after_end, (1, 0))
        is_whole = (starts > 0) | (is_new | self._is_whole)[:, None]
        sums: dict[str, Tensors] = {}
        for group, totals in tally.sums.items():
            earlier, sums[group] = self._so_far.setdefault(group, {}), {}
            for key in dict.fromkeys([*earlier, *totals]):
                running = totals.get(key, torch.zeros_like(tally.returns[group]).double())
                carried = earlier.get(key, torch.zeros_like(running[:, 0]))
                edges = torch.cat([-carried.masked_fill(is_new[:, None], 0)[:, None], running], 1)
                before = edges.take_along_dim(starts[..., None], 1)
                earlier[key] = running[:, -1] - before[:, -1]
                own = running - before[:, :-1]
                sums[group][key] = own.where(is_whole[:, :-1, None], torch.nan)
        self._is_whole = is_whole[:, -1]
        return summary._replace(steps=tally._replace(sums=sums))

    def state_dict(self) -> list[Any]:
        return [{group: dict(x) for group, x in self._so_far.items()}, self._is_whole]
