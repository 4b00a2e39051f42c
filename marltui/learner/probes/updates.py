"""What an iteration's updates did. Only here do their values leave the device."""

import math
import re
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from marltui.errors import UsageError
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.episodes import by_agent
from marltui.learner.probes.layers import layers_of, named_layers, parts_of
from marltui.learner.tensors import masked_mean

# The first parts of the keys that marltui writes itself.
_TAKEN = re.compile(
    r"return(_\w+)?|reward|loss|grad_norm|update_ratio|layer|input|(final_)?info|eval_.*|custom|time"
    r"|anneal|memory|snd|distance|randomness|non_finite|skipped_updates"
    r"|minibatch_pieces|actions_at_bounds"
)


class LearningProbe:
    """Made before a group learns, and read once afterwards."""

    def __init__(self, group: Algorithm) -> None:
        self._group, self._name = group, group.spec.name
        self._before = {
            name: [weight.detach().clone() for weight in module.weights]
            for name, module in group.modules.items()
        }

    @torch.no_grad()
    def read(self) -> dict[str, float]:
        group, name = self._group, self._name
        terms, norms = defaultdict[str, list[Tensor]](list), defaultdict[str, list[Tensor]](list)
        for _, report in group.updater.log:
            for found, by_name in ((terms, report.losses), (norms, report.norms)):
                for key, value in by_name.items():
                    found[key].append(value)
        metrics = {f"loss/{name}/{term}": torch.stack(x).mean().item() for term, x in terms.items()}
        for module, each in norms.items():
            metrics |= self._weights(module, each)
        if norms:
            totals = (metrics[f"grad_norm/{name}/{module}"] for module in norms)
            metrics[f"grad_norm/{name}"] = math.hypot(*totals)
        if group.updater.pieces > 1:
            metrics[f"minibatch_pieces/{name}"] = group.updater.pieces
        own = {**group.gauges.means(), **group.metrics()}
        if "entropy" in group.gauges:
            metrics[f"entropy/{name}"] = group.gauges.last("entropy").counted.mean().item()
        if "q_value" in group.gauges:
            metrics |= self._values()
        return metrics | {self._own_key(key): float(value) for key, value in own.items()}

    def _own_key(self, name: str) -> str:
        family, *rest = str(name).split("/")
        if _TAKEN.fullmatch(family) or not all([family, *rest]):
            algorithm = type(self._group).__name__
            raise UsageError(f"{algorithm} can't call a metric {name!r}. Give it another name.")
        return "/".join([family, self._name, *rest])

    def _weights(self, module: str, norms: list[Tensor]) -> dict[str, float]:
        before, trainable = self._before.pop(module), self._group.modules[module]
        sizes = torch.stack(torch._foreach_norm(before))
        torch._foreach_sub_(before, list(trainable.weights))
        changes = torch.stack(torch._foreach_norm(before))
        gradients = torch.stack(norms)
        squares = [x.cpu().double().square().numpy() for x in (sizes, changes, gradients)]

        def measure(positions: list[int]) -> dict[str, float]:
            size, change, gradient = (np.sqrt(x[..., positions].sum(-1)) for x in squares)
            ratio = {"update_ratio": float(change / size)} if size > 0 else {}
            return {"grad_norm": float(gradient.mean())} | ratio

        metrics: dict[str, float] = {}
        for part, positions in parts_of(module, trainable.names).items():
            metrics |= {f"{k}/{self._name}/{part}": x for k, x in measure(positions).items()}
        if any(weight.ndim for weight in before):  # a lone number, such as α, is no layer
            kinds = named_layers(module, trainable.network)
            for layer, positions in layers_of(module, trainable.names).items():
                if "Norm" in type(kinds.get(layer)).__name__:
                    continue  # its gains start at 1 and have no need to move
                prefix = f"layer/{self._name}/{layer}"
                metrics |= {f"{prefix}/{k}": x for k, x in measure(positions).items()}
        return metrics

    def _values(self) -> dict[str, float]:
        q, target = self._group.gauges.last("q_value"), self._group.gauges.last("q_target")
        return by_agent("q_value", self._group.spec, masked_mean(*q, dim=(0,))[None]) | {
            f"q_size/{self._name}": masked_mean(q.values.abs(), q.live).item(),
            f"target_size/{self._name}": masked_mean(target.values.abs(), target.live).item(),
        }
