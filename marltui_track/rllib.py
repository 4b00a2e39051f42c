"""A training loop for an RLlib `Algorithm`, on the new API stack. Each module is a group."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import marltui_track as track

_LOSSES = {"policy_loss": "objective", "vf_loss": "critic", "qf_loss": "td"}


def train(algorithm: Any, iterations: int) -> Iterator[dict[str, Any]]:
    """Yields each result of `algorithm.train()`, from the run's checkpoint on if it has one."""
    config = algorithm.config
    track.describe(
        task=getattr(config.env, "__name__", config.env),
        algorithm=type(algorithm).__name__.lower(),
        seed=config.seed,
        iterations=iterations,
    )
    if track.restored:
        algorithm.restore_from_path(str(track.restored))
    track.on_checkpoint(lambda folder: algorithm.save_to_path(str(folder)))
    while algorithm.iteration < iterations:
        result = algorithm.train()
        track.log(metrics_of(result), frames=result.get("num_env_steps_sampled_lifetime"))
        yield result


def metrics_of(result: dict[str, Any]) -> dict[str, Any]:
    """Under marltui's names."""
    metrics = _episodes(result.get("env_runners", {}))
    evaluated = _episodes(result.get("evaluation", {}).get("env_runners", {}))
    metrics.update({f"eval_{key}": value for key, value in evaluated.items()})
    for module, stats in result.get("learners", {}).items():
        if not module.startswith("__"):
            metrics.update({f"loss/{module}/{y}": stats.get(x) for x, y in _LOSSES.items()})
            metrics[f"entropy/{module}"] = stats.get("entropy")
            metrics[f"grad_norm/{module}"] = stats.get("gradients_default_optimizer_global_norm")
    return metrics


def _episodes(runners: dict[str, Any]) -> dict[str, Any]:
    """RLlib gives NaN until an episode has ended."""
    total = runners.get("episode_return_mean")
    returns = runners.get("module_episode_returns_mean", {"default_policy": total})
    metrics = {f"return/{module}": value for module, value in returns.items()}
    metrics.update(team_return=total, episode_length=runners.get("episode_len_mean"))
    return {key: value for key, value in metrics.items() if value == value}
