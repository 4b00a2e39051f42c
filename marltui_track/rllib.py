"""A training loop for an RLlib `Algorithm`, on the new API stack. Each module is a group."""

from __future__ import annotations

import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from statistics import fmean
from types import SimpleNamespace
from typing import Any

import marltui_track as track

_LOSSES = {"policy_loss": "objective", "vf_loss": "critic", "qf_loss": "td"}
# A mapping may draw its modules anew for each episode, as in a league.
_TRIAL_EPISODES = 200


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
        frames = result.get("num_env_steps_sampled_lifetime")
        track.log(metrics_of(result, algorithm), frames=frames)
        yield result


def metrics_of(result: dict[str, Any], algorithm: Any = None) -> dict[str, Any]:
    """Renames a result's metrics. With several modules, placing the agents takes `algorithm`."""
    metrics = _episodes(result.get("env_runners", {}), algorithm, "config")
    runners = result.get("evaluation", {}).get("env_runners", {})
    evaluated = _episodes(runners, algorithm, "evaluation_config")
    metrics.update({f"eval_{key}": value for key, value in evaluated.items()})
    for module, stats in result.get("learners", {}).items():
        if not module.startswith("__"):
            metrics.update({f"loss/{module}/{y}": stats.get(x) for x, y in _LOSSES.items()})
            metrics[f"entropy/{module}"] = stats.get("entropy")
            metrics[f"grad_norm/{module}"] = stats.get("gradients_default_optimizer_global_norm")
    return metrics


def _episodes(runners: dict[str, Any], algorithm: Any, config: str) -> dict[str, Any]:
    total = runners.get("episode_return_mean")
    metrics = {"team_return": total, "episode_length": runners.get("episode_len_mean")}
    if "module_episode_returns_mean" not in runners:
        return _measured({"return/default_policy": total, **metrics})
    sums = _measured(runners["module_episode_returns_mean"])
    agents = _measured(runners.get("agent_episode_returns_mean", {}))
    if len(sums) == 1:
        casts = [dict.fromkeys(agents, next(iter(sums)))]
    else:
        casts = _casts(list(agents), algorithm, config)
    return _measured({**_returns(sums, agents, casts), **metrics})


def _returns(
    sums: dict[str, float], agents: dict[str, float], casts: list[dict[str, str]]
) -> dict[str, float]:
    """RLlib sums a module's return over its agents, and marltui's is their mean."""
    sizes, members = defaultdict(list), defaultdict(set)
    for cast in casts:
        for module, size in Counter(cast.values()).items():
            sizes[module].append(size)
        for agent, module in cast.items():
            members[module].add(agent)
    returns = {}
    for module in (each for each in sums if each in sizes):
        if sum(sizes[module]) == len(casts) * len(members[module]):  # always the same agents
            own = {f"return/{module}/{x}": agents[x] for x in sorted(members[module])}
            returns.update({f"return/{module}": fmean(own.values()), **own})
        else:  # an agent's own return is then partly another module's
            returns[f"return/{module}"] = sums[module] / fmean(sizes[module])
    return returns


def _casts(names: list[str], algorithm: Any, config: str) -> list[dict[str, str]]:
    """Each agent's module in some made-up episodes, since a result doesn't say who played whom.

    There are none if the mapping needs more of an episode than its id and its custom data.
    """
    ids: dict[str, Any] = {name: int(name) if name.isdecimal() else name for name in names}
    with suppress(AttributeError, KeyError, TypeError):  # a result has every id as a string
        ids.update({str(each): each for each in algorithm.spaces["__env_single__"][0].spaces})
    with suppress(Exception), _same_draws():
        module_of = (getattr(algorithm, config, None) or algorithm.config).policy_mapping_fn
        if pickler := sys.modules.get("ray.cloudpickle"):  # a copy, since it may count its calls
            module_of = pickler.loads(pickler.dumps(module_of))
        episodes = (
            SimpleNamespace(id_=f"{random.getrandbits(128):032x}", custom_data={})
            for _ in range(_TRIAL_EPISODES)
        )
        return [{name: module_of(ids[name], each) for name in names} for each in episodes]
    return []


@contextmanager
def _same_draws() -> Iterator[None]:
    """A mapping that draws lots must not move the training's random state."""
    sources = [sys.modules[name] for name in ("random", "numpy.random") if name in sys.modules]
    states = [(x.getstate if x is random else x.get_state)() for x in sources]
    try:
        for source in sources:
            source.seed(0)
        yield
    finally:
        for x in sources:
            (x.setstate if x is random else x.set_state)(states.pop(0))


def _measured(values: dict[str, Any]) -> dict[str, Any]:
    """RLlib gives NaN until an episode has ended."""
    return {key: value for key, value in values.items() if value is not None and value == value}
