"""How episodes went: returns, lengths and the numbers in `info`. Training and evaluation alike."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from marltui.learner.envs.grouped import Outcome, View
from marltui.learner.envs.info import MOST_INFO_KEYS
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.tensors import Tensors, map_tensors


class Tally(NamedTuple):
    """One step of every env, as `[envs, ...]`, or many steps, as `[envs, time, ...]`."""

    over: Tensor
    length: Tensor
    """The episode's steps up to and including this one. NaN if its first weren't counted."""
    returns: Tensors
    """By group, each agent's return up to and including this step."""
    info: dict[str, Tensors]
    """By group and key. NaN where an agent gave none."""
    last: Tensors
    """By group, whether it is the agent's last step of the episode."""
    alive: Tensors
    """By group, whether the agent took the step."""
    final: dict[str, Tensors]
    """As `info`, for the keys whose final values aren't those of the agents' last steps."""
    sums: dict[str, Tensors]
    """As `info`, each agent's sum up to and including this step. Only a summary has these."""

    @property
    def something_ends(self) -> Tensor:
        """Whether the episode is over, or an agent leaves it."""
        found = self.over
        for last in self.last.values():
            found = found | last.any(-1)
        return found

    def ended(self, group: str) -> Tensor:
        """The returns of the episodes that ended: `[episodes, agents]`."""
        return self.returns[group][self.over]


def is_last_step(before: View, outcome: Outcome, over: Tensor) -> Tensor:
    return before.alive & (over[:, None] | outcome.terminated | ~outcome.view.alive)


def along_time(steps: Sequence[Tally]) -> Tally:
    """A key may come and go from step to step."""
    tally: Tally = map_tensors(
        lambda *xs: torch.stack(xs, 1), *(x._replace(info={}) for x in steps)
    )
    for group, returns in steps[0].returns.items():
        keys = dict.fromkeys(key for step in steps for key in step.info[group])
        blank = torch.full_like(returns, torch.nan)
        tally.info[group] = {
            key: torch.stack([step.info[group].get(key, blank) for step in steps], 1)
            for key in islice(keys, MOST_INFO_KEYS + 1)
        }
    return tally


def joined(parts: Sequence[Tally]) -> Tally:
    """Stretches of steps, each as `[steps, ...]`. A key may be in only some of them."""
    bare = (part._replace(info={}, final={}, sums={}) for part in parts)
    tally: Tally = map_tensors(lambda *xs: torch.cat(xs), *bare)
    for group in tally.returns:
        tally.info[group], tally.final[group] = {}, {}
        each = [(part.sums.get(group, {}), part.returns[group]) for part in parts]
        tally.sums[group] = {
            key: torch.cat([own.get(key, torch.zeros_like(x)).double() for own, x in each])
            for key in {key: None for own, _ in each for key in own}
        }
        for key in dict.fromkeys(key for part in parts for key in part.info[group]):
            blanks = (torch.full_like(part.returns[group], torch.nan) for part in parts)
            given = [x.info[group].get(key, y) for x, y in zip(parts, blanks, strict=True)]
            tally.info[group][key] = torch.cat(given)
            tally.final[group][key] = torch.cat(
                [
                    part.final.get(group, {}).get(key, x.where(part.last[group], torch.nan))
                    for part, x in zip(parts, given, strict=True)
                ]
            )
    return tally


def by_agent(prefix: str, spec: GroupSpec, values: Tensor) -> dict[str, float]:
    """The means of `[samples, agents]`. With no sample there is no value, rather than a NaN."""
    if not len(values):
        return {}
    means = dict(zip(spec.agents, values.double().mean(0).tolist(), strict=True))
    key = f"{prefix}/{spec.name}"
    return {key: sum(means.values()) / len(means)} | {f"{key}/{a}": x for a, x in means.items()}


def episode_metrics(tally: Tally, specs: Mapping[str, GroupSpec]) -> dict[str, float]:
    returns = {name: tally.ended(name) for name in specs}
    samples = {
        "team_return": torch.cat(list(returns.values()), 1).double().sum(1),
        "episode_length": tally.length[tally.over],
    }
    metrics: dict[str, float] = {}
    for name, spec in specs.items():
        metrics |= by_agent("return", spec, returns[name])
        for key, values in tally.info[name].items():
            samples[f"info/{name}/{key}"] = values
            settled = tally.final.get(name, {})
            samples[f"final_info/{name}/{key}"] = settled.get(key, values[tally.last[name]])
        for key, values in tally.sums.get(name, {}).items():
            samples[f"sum_info/{name}/{key}"] = values[tally.over]
    given = {key: values[values.isfinite()] for key, values in samples.items()}
    return metrics | {key: x.double().mean().item() for key, x in given.items() if len(x)}


def spread_metrics(tally: Tally) -> dict[str, float]:
    """What the health rules need to tell a gain from luck."""
    if not (count := int(tally.over.sum())):
        return {}
    spreads = {name: tally.ended(name).std(0, correction=0).mean() for name in tally.returns}
    return {"episodes": count} | {f"return_std/{name}": x.item() for name, x in spreads.items()}
