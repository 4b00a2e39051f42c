"""What an iteration's updates did."""

import math
import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from marltui.errors import UsageError
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.episodes import by_agent
from marltui.learner.optim.gauges import Measured, as_numbers
from marltui.learner.probes.layers import layers_of, named_layers, parts_of
from marltui.learner.tensors import masked_mean
from marltui.learner.torch_private import norms_of, subtract_each

# The first parts of the keys that marltui writes itself.
_TAKEN = re.compile(
    r"return(_\w+)?|reward|loss|grad_norm|update_ratio|layer|input|(final_|sum_)?info|eval_.*|custom"
    r"|time|anneal|memory|snd|distance|randomness|non_finite|skipped_updates"
    r"|minibatch_pieces|actions_at_bounds"
)


class Results(NamedTuple):
    values: dict[str, Tensor | float | Measured]
    sizes: dict[str, Tensor]
    """By module, a column for each weight: its norm, its change's, and each update's gradient's."""
    q_values: list[Tensor]


class LearningProbe:
    """Made before a group learns. `measure` comes afterwards, and `metrics` on the host."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm, self._name = algorithm, algorithm.spec.name
        self._before = {
            name: [weight.detach().clone() for weight in module.weights]
            for name, module in algorithm.modules.items()
        }

    def measure(self) -> Results:
        algorithm, name, gauges = self._algorithm, self._name, self._algorithm.gauges
        terms, norms = defaultdict[str, list[Tensor]](list), defaultdict[str, list[Tensor]](list)
        for _, report in algorithm.updater.log:
            for found, by_name in ((terms, report.losses), (norms, report.norms)):
                for key, value in by_name.items():
                    found[key].append(value)
        values: dict[str, Any] = {
            f"loss/{name}/{k}": torch.stack(x).mean() for k, x in terms.items()
        }
        if algorithm.updater.pieces > 1:
            values[f"minibatch_pieces/{name}"] = algorithm.updater.pieces
        own = {**gauges.means(), **algorithm.metrics()}
        if "entropy" in gauges:
            values[f"entropy/{name}"] = gauges.last("entropy").mean()
        q_values = []
        if "q_value" in gauges:
            q_values = [masked_mean(*(q := gauges.last("q_value")), dim=(0,))]
            values[f"q_size/{name}"] = q.mean(Tensor.abs).value
            values[f"target_size/{name}"] = gauges.last("q_target").mean(Tensor.abs).value
        values |= {self._own_key(key): value for key, value in own.items()}
        return Results(values, {k: self._sizes(k, x) for k, x in norms.items()}, q_values)

    def metrics(self, results: Results) -> dict[str, float]:
        metrics, name = dict[str, float](), self._name
        for module, sizes in results.sizes.items():
            metrics |= self._by_layer(module, sizes)
        if results.sizes:
            totals = (metrics[f"grad_norm/{name}/{module}"] for module in results.sizes)
            metrics[f"grad_norm/{name}"] = math.hypot(*totals)
        for each in results.q_values:
            metrics |= by_agent("q_value", self._algorithm.spec, each[None])
        return metrics | as_numbers(results.values)

    def _own_key(self, name: str) -> str:
        family, *rest = str(name).split("/")
        if _TAKEN.fullmatch(family) or not all([family, *rest]):
            algorithm = type(self._algorithm).__name__
            raise UsageError(f"{algorithm} can't call a metric {name!r}. Give it another name.")
        return "/".join([family, self._name, *rest])

    def _sizes(self, module: str, norms: list[Tensor]) -> Tensor:
        before = self._before.pop(module)
        sizes = norms_of(before)
        subtract_each(before, self._algorithm.modules[module].weights)
        return torch.stack([sizes, norms_of(before), *norms])

    def _by_layer(self, module: str, sizes: Tensor) -> dict[str, float]:
        trainable, squares = self._algorithm.modules[module], sizes.double().square().numpy()

        def measure(positions: list[int]) -> dict[str, float]:
            size, change, *gradients = np.sqrt(squares[:, positions].sum(-1)).tolist()
            ratio = {"update_ratio": change / size} if size > 0 else {}
            return {"grad_norm": sum(gradients) / len(gradients)} | ratio

        metrics: dict[str, float] = {}
        for part, positions in parts_of(module, trainable.names).items():
            metrics |= {f"{k}/{self._name}/{part}": x for k, x in measure(positions).items()}
        if any(
            weight.ndim for weight in trainable.weights
        ):  # a lone number, such as α, is no layer
            kinds = named_layers(module, trainable.network)
            for layer, positions in layers_of(module, trainable.names).items():
                if "Norm" in type(kinds.get(layer)).__name__:
                    continue  # its gains start at 1 and have no need to move
                prefix = f"layer/{self._name}/{layer}"
                metrics |= {f"{prefix}/{k}": x for k, x in measure(positions).items()}
        return metrics
