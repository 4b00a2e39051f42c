"""What a group saw, did and earned in an iteration."""

import torch
from torch import Tensor

from marltui.config.schema import Config
from marltui.config.sections.models import CnnConfig
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.experience import Rows
from marltui.learner.models.mlp import as_float
from marltui.learner.optim.gauges import Measured, Reading

# An action counts as at its bound within this share of the range.
NEAR_BOUND = 0.005


def step_metrics(algorithm: Algorithm, rows: Rows) -> dict[str, Measured]:
    name, live = algorithm.spec.name, rows.live
    mean, exists = (rewards := Reading(rows.reward, live)).mean()
    values = {"mean": mean, "std": rewards.variance().sqrt(), **_extremes(rows.reward, live)}
    if algorithm.experiment.normalize_rewards:
        values["unit"] = algorithm.rewards.unit
    if key := algorithm.spec.shaping:
        values["shaping"] = algorithm.experiment.reward_shaping * rows.info[key].abs().amax()
    metrics = {f"reward/{name}/{kind}": Measured(x, exists) for kind, x in values.items()}

    at_bounds = []
    for head, box in algorithm.actions.boxes.items():
        if box.bounded:
            action = rows.decision.action[head]
            low, high = box.low.to(action.device), box.high.to(action.device)
            gap = torch.minimum(action - low, high - action)
            at_bounds.append((gap <= NEAR_BOUND * (high - low), live[..., None] & (low < high)))
    if at_bounds:
        flags, counted = (torch.cat(each, -1) for each in zip(*at_bounds, strict=True))
        metrics[f"actions_at_bounds/{name}"] = Reading(flags.float(), counted).mean()
    return metrics


def input_metrics(name: str, config: Config, sample: Rows) -> dict[str, Measured]:
    """Each entry as a model gets it. Its `scale` is the root mean square of its largest feature."""
    firsts = (config.model.stages[0], config.critic_model.stages[0])
    raw_pixels = any(isinstance(first, CnnConfig) and not first.scale_pixels for first in firsts)
    entries = {key: (x, sample.live) for key, x in sample.view.observation.items()}
    entries |= {key: (x, sample.is_step) for key, x in sample.view.state.items()}
    metrics: dict[str, Measured] = {}
    for key, (entry, counted) in entries.items():
        if entry.numel():
            rows = (entry.float() if raw_pixels else as_float(entry)).reshape(counted.numel(), -1)
            counted = counted.reshape(-1, 1)
            squares = rows.where(counted, 0).square().sum(0).amax()
            values = _extremes(rows, counted) | {"scale": (squares / counted.sum()).sqrt()}
            exists = counted.any()
            metrics |= {f"input/{name}/{key}/{k}": Measured(x, exists) for k, x in values.items()}
    return metrics


def _extremes(values: Tensor, counted: Tensor) -> dict[str, Tensor]:
    return {
        "min": values.where(counted, torch.inf).amin(),
        "max": values.where(counted, -torch.inf).amax(),
    }
