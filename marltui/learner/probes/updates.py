"""What an iteration's updates did. Only here do their values leave the device."""

import math
from typing import Any

import numpy as np
import torch

from marltui.learner.algorithms.base import Algorithm
from marltui.learner.algorithms.ppo import Ppo
from marltui.learner.algorithms.sac import Sac
from marltui.learner.data.episodes import by_agent
from marltui.learner.optim.trainable import Trainable
from marltui.learner.probes.layers import layers_of, named_layers, parts_of
from marltui.learner.tensors import masked_mean


class LearningProbe:
    """Made before a group learns, and read once afterwards."""

    def __init__(self, group: Algorithm) -> None:
        self._group, self._name = group, group.spec.name
        self._before = {
            name: [weight.detach().clone() for weight in module.weights]
            for name, module in group.modules.items()
        }
        group.gauges.clear()

    @torch.no_grad()
    def read(self) -> dict[str, float]:
        group, name = self._group, self._name
        log = [update.report for update in group.updater.log]
        metrics = {
            f"loss/{name}/{term}": torch.stack([each.losses[term] for each in log]).mean().item()
            for term in log[0].losses
        }
        for module, trainable in group.modules.items():
            metrics |= self._weights(module, trainable)
        norms = (metrics[f"grad_norm/{name}/{module}"] for module in group.modules)
        metrics[f"grad_norm/{name}"] = math.hypot(*norms)
        if group.updater.pieces > 1:
            metrics[f"minibatch_pieces/{name}"] = group.updater.pieces
        if "entropy" in group.gauges:
            metrics[f"entropy/{name}"] = group.gauges.last("entropy").counted.mean().item()
        if isinstance(group, Sac):
            metrics[f"alpha/{name}"] = group.log_alpha.exp().item()
        return metrics | (self._ppo(group) if isinstance(group, Ppo) else self._values())

    def _weights(self, module: str, trainable: Trainable[Any]) -> dict[str, float]:
        before, steps = self._before.pop(module), self._group.updater.log
        sizes = torch.stack(torch._foreach_norm(before))
        torch._foreach_sub_(before, list(trainable.weights))
        changes = torch.stack(torch._foreach_norm(before))
        gradients = torch.stack([update.report.norms[module] for update in steps])
        squares = [x.cpu().double().square().numpy() for x in (sizes, changes, gradients)]

        def measure(positions: list[int]) -> dict[str, float]:
            size, change, gradient = (np.sqrt(x[..., positions].sum(-1)) for x in squares)
            ratio = {"update_ratio": float(change / size)} if size > 0 else {}
            return {"grad_norm": float(gradient.mean())} | ratio

        metrics: dict[str, float] = {}
        for part, positions in parts_of(module, trainable.names).items():
            metrics |= {f"{k}/{self._name}/{part}": x for k, x in measure(positions).items()}
        if module != "alpha":
            kinds = named_layers(module, trainable.network)
            for layer, positions in layers_of(module, trainable.names).items():
                if "Norm" in type(kinds.get(layer)).__name__:
                    continue  # its gains start at 1 and have no need to move
                prefix = f"layer/{self._name}/{layer}"
                metrics |= {f"{prefix}/{k}": x for k, x in measure(positions).items()}
        return metrics

    def _ppo(self, group: Ppo) -> dict[str, float]:
        gauges = group.gauges
        first, last = gauges.first("log_ratio").counted.exp(), gauges.last("log_ratio").counted
        error, target = (gauges.first(name).counted for name in ("value_error", "value_target"))
        if not len(first) or not len(last):
            return {}
        values = {
            "first_ratio": first.mean(),
            "first_ratio_error": (first - 1).abs().mean(),
            "log_prob": gauges.first("log_prob").counted.mean(),
            "expected_log_prob": -gauges.first("entropy").counted.mean(),
            "kl": (last.double().expm1() - last).mean(),
            "clip_fraction": (last.expm1().abs() > group.clip_epsilon).float().mean(),
        }
        if len(target) > 1 and target.var() > 0:
            values["explained_variance"] = 1 - error.var() / target.var()
        return {f"ppo/{self._name}/{key}": value.item() for key, value in values.items()}

    def _values(self) -> dict[str, float]:
        q, target = self._group.gauges.last("q_value"), self._group.gauges.last("q_target")
        return by_agent("q_value", self._group.spec, masked_mean(*q, dim=(0,))[None]) | {
            f"q_size/{self._name}": masked_mean(q.values.abs(), q.live).item(),
            f"target_size/{self._name}": masked_mean(target.values.abs(), target.live).item(),
        }
