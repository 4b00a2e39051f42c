"""The little that the host needs of a batch's episodes. It is worked out where the batch is."""

from typing import NamedTuple

import torch
from torch import Tensor

from marltui.learner.data.episodes import Tally
from marltui.learner.data.experience import rows_at
from marltui.learner.tensors import Tensors, map_tensors


class InfoTotals(NamedTuple):
    """Of one key of a group's `info`, over all steps. All but `total` are counts."""

    total: Tensor
    given: Tensor
    unsaid: Tensor
    """Where an agent took a step and gave no value."""
    ones: Tensor
    fractions: Tensor
    """Values from 0 to 1."""

    @classmethod
    def of_silence(cls, live_steps: Tensor) -> "InfoTotals":
        none = torch.zeros(())
        return cls(none.double(), none, live_steps, none, none)


class Summary(NamedTuple):
    steps: Tally
    """`[envs, few, ...]`, in order: each env's first and last, and all in which something ended."""
    times: Tensor
    """Which of the batch's steps those are."""
    info: dict[str, dict[str, InfoTotals]]
    live_steps: Tensors
    """By group, how many steps its agents took."""
    n_needed: Tensor
    """If `steps` is narrower than this, some are missing."""

    @classmethod
    def of(cls, tally: Tally, width: int) -> "Summary":
        wanted = tally.something_ends.clone()
        wanted[:, :1].fill_(True)
        wanted[:, -1:].fill_(True)
        times = (~wanted).argsort(dim=1, stable=True)[:, :width].sort(1).values
        firsts = torch.arange(0, wanted.numel(), wanted.shape[1], device=times.device)
        tally = tally._replace(sums={group: _running_sums(tally, group) for group in tally.info})
        steps = rows_at(map_tensors(lambda x: x.flatten(0, 1), tally), firsts[:, None] + times)
        live_steps = {group: alive.sum() for group, alive in tally.alive.items()}
        return cls(steps, times, _info_totals(tally), live_steps, wanted.sum(1).amax())

    def info_metrics(self) -> dict[str, float]:
        return {
            f"info/{group}/{key}": float(x.total / x.given)
            for group, totals in self.info.items()
            for key, x in totals.items()
            if x.given
        }


def _running_sums(tally: Tally, group: str) -> Tensors:
    """From the first of these steps on. `InfoSums` parts them by episode."""
    if not (info := tally.info[group]):
        return {}
    values = torch.stack(list(info.values()))
    sums = values.where(values.isfinite() & tally.alive[group], 0).cumsum(2, dtype=torch.double)
    return dict(zip(info, sums, strict=True))


def _info_totals(tally: Tally) -> dict[str, dict[str, InfoTotals]]:
    found: dict[str, dict[str, InfoTotals]] = {group: {} for group in tally.info}
    for group, info in ((name, x) for name, x in tally.info.items() if x):
        values = torch.stack(list(info.values())).flatten(1)
        given, unsaid = values.isfinite(), values.isnan() & tally.alive[group].flatten()
        counts = torch.stack([given, unsaid, values == 1, (values >= 0) & (values <= 1)]).sum(-1)
        totals = values.where(given, 0).sum(-1, dtype=torch.double)
        found[group] = dict(zip(info, map(InfoTotals, totals, *counts), strict=True))
    return found
