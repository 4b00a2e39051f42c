"""The numbers that an iteration leaves in the metrics, under the keys that scripts read."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from marltui.learner.algorithms.base import Algorithm
from marltui.learner.envs.spec import GroupSpec


def by_agent(prefix: str, spec: GroupSpec, values: Tensor) -> dict[str, float]:
    """The means of `[samples, agents]`. With no sample there is no value, rather than a NaN."""
    if not len(values):
        return {}
    means = dict(zip(spec.agents, values.double().mean(0).tolist(), strict=True))
    key = f"{prefix}/{spec.name}"
    return {key: sum(means.values()) / len(means)} | {f"{key}/{a}": x for a, x in means.items()}


def parts_of(module: str, weight_names: Sequence[str]) -> dict[str, list[int]]:
    """The positions of a module's weights, and those of its parts, such as `policy.encoder`.

    A whole network's norm would hide an encoder that has stopped learning under a live head.
    """
    found = [
        re.search(r"(deviation|l\d+)(?:\.l1)?\.stacked\.module\.(?:own\.)?(\w+)", name)
        for name in weight_names
    ]
    several_stages = len({match[1] for match in found if match}) > 1
    parts: dict[str, list[int]] = {}
    for position, match in enumerate(found):
        if match:
            stage = f"{match[1]}." if several_stages else ""
            parts.setdefault(f"{module}.{stage}{match[2]}", []).append(position)
    return {module: list(range(len(weight_names)))} | (parts if len(parts) > 1 else {})


@contextmanager
def probing(group: Algorithm, metrics: dict[str, float]) -> Iterator[None]:
    """Watch a group learn, then add what it measured and its update ratios to `metrics`."""
    name, measured = group.spec.name, group.measured
    before = {
        key: [w.detach().clone() for w in each.weights] for key, each in group.modules.items()
    }
    measured.clear()
    yield

    # Only now do the values leave the device, so that the update loop never waits for it.
    for (kind, term), values in measured.items():
        if kind == "loss":
            metrics[f"loss/{name}/{term}"] = torch.stack(values).mean().item()
        elif kind == "agents":
            metrics |= by_agent(term, group.spec, torch.stack(values))

    totals = []
    for module, trainable in group.modules.items():
        if not (steps := measured.get(("grad_norm", module))):
            continue
        gradients = torch.stack(steps)
        pairs = list(zip(trainable.weights, before[module], strict=True))
        changes = torch.stack([(new.detach() - old).norm() for new, old in pairs])
        sizes = torch.stack([old.norm() for _, old in pairs])
        for part, chosen in parts_of(module, trainable.names).items():
            metrics[f"grad_norm/{name}/{part}"] = gradients[:, chosen].norm(dim=1).mean().item()
            if (size := sizes[chosen].norm().item()) > 0:
                metrics[f"update_ratio/{name}/{part}"] = changes[chosen].norm().item() / size
        totals.append(metrics[f"grad_norm/{name}/{module}"])
    metrics[f"grad_norm/{name}"] = math.hypot(*totals)
