"""The numbers that an iteration leaves in the metrics, under the keys that scripts read."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from marltui.learner.algorithms.base import Algorithm
from marltui.learner.envs.grouped import GroupSpec


def return_metrics(prefix: str, spec: GroupSpec, returns: Tensor) -> dict[str, float]:
    """From `[episodes, agents]`. With no episode there is no return, rather than a NaN."""
    if not len(returns):
        return {}
    per_agent = dict(zip(spec.agents, returns.double().mean(0).tolist(), strict=True))
    key = f"{prefix}/{spec.name}"
    return {key: sum(per_agent.values()) / len(per_agent)} | {
        f"{key}/{agent}": value for agent, value in per_agent.items()
    }


@contextmanager
def probing(group: Algorithm, metrics: dict[str, float]) -> Iterator[None]:
    """Watch a group learn, then add its losses, gradient norms and update ratios to `metrics`."""
    name = group.spec.name
    before = {
        module: [weight.detach().clone() for weight in trainable.weights]
        for module, trainable in group.modules.items()
    }
    group.measured.clear()
    yield

    # Only now do the values leave the device, so that the update loop never waits for it.
    means = {key: torch.stack(values).mean().item() for key, values in group.measured.items()}
    metrics |= {f"{kind}/{name}/{part}": value for (kind, part), value in means.items()}
    if norms := [value for (kind, _), value in means.items() if kind == "grad_norm"]:
        metrics[f"grad_norm/{name}"] = math.hypot(*norms)
    for module, old in before.items():
        changes = [
            new.detach() - was for new, was in zip(group.modules[module].weights, old, strict=True)
        ]
        ratio = get_total_norm(changes) / get_total_norm(old)
        metrics[f"update_ratio/{name}/{module}"] = ratio.item()
