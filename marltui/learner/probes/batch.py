"""What a group saw, did and earned in an iteration."""

import torch

from marltui.config.models import CnnConfig
from marltui.config.schema import Config
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.experience import Rows
from marltui.learner.models.mlp import as_float

# An action counts as at its bound within this share of the range.
NEAR_BOUND = 0.005


def step_metrics(group: Algorithm, rows: Rows) -> dict[str, float]:
    name, live = group.spec.name, rows.live
    if not len(rewards := rows.reward[live]):
        return {}
    statistics = torch.stack([rewards.mean(), rewards.std(correction=0), *rewards.aminmax()])
    keys = (f"reward/{name}/{kind}" for kind in ("mean", "std", "min", "max"))
    metrics = dict(zip(keys, statistics.tolist(), strict=True))
    if group.experiment.normalize_rewards:
        metrics[f"reward/{name}/unit"] = group.rewards.unit.item()

    at_bounds = []
    for head, box in group.actions.boxes.items():
        if box.bounded:
            action = rows.decision.action[head]
            low, high = box.low.to(action.device), box.high.to(action.device)
            gap = torch.minimum(action - low, high - action)
            counted = live[..., None] & (low < high)
            at_bounds.append((gap <= NEAR_BOUND * (high - low))[counted])
    if any(map(len, at_bounds)):
        metrics[f"actions_at_bounds/{name}"] = torch.cat(at_bounds, -1).float().mean().item()
    return metrics


def input_metrics(name: str, config: Config, sample: Rows) -> dict[str, float]:
    """Each entry as a model gets it. Its `scale` is the root mean square of its largest feature."""
    firsts = (config.model.stages[0], config.critic_model.stages[0])
    raw_pixels = any(isinstance(first, CnnConfig) and not first.scale_pixels for first in firsts)
    entries = {key: x[sample.live] for key, x in sample.view.observation.items()}
    entries |= {key: x[sample.is_step] for key, x in sample.view.state.items()}
    metrics: dict[str, float] = {}
    for key, entry in entries.items():
        if entry.numel():
            values = entry.float() if raw_pixels else as_float(entry)
            scale = values.square().mean(0).amax().sqrt()
            keys = (f"input/{name}/{key}/{kind}" for kind in ("min", "max", "scale"))
            metrics |= zip(keys, torch.stack([*values.aminmax(), scale]).tolist(), strict=True)
    return metrics
