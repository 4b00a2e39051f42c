"""Scoring the policies on envs of their own, with no trace in the training's random streams."""

import math
from collections.abc import Callable, Mapping
from contextlib import closing

import torch
from torch import Tensor

from marltui.config.schema import Config
from marltui.learner.data.collection import Acting, Actor, Collector
from marltui.learner.envs.factory import make_env
from marltui.learner.randomness import Randomness, derive_seed

# For a task with no max_steps, whose episodes a greedy policy might never end.
MOST_STEPS_AN_EPISODE = 10_000


def acting_in(config: Config) -> Acting:
    return "greedy" if config.experiment.evaluation_deterministic_actions else "sample"


def seed_at(config: Config, iteration: int) -> int:
    number = 0 if config.experiment.evaluation_static else iteration
    return derive_seed(config.seed, "evaluation", number)


@torch.no_grad()
def evaluate(
    config: Config,
    groups: Mapping[str, Actor],
    n_episodes: int,
    seed: int,
    device: torch.device,
    safe_point: Callable[[], None] = lambda: None,
) -> dict[str, Tensor]:
    """Each group's returns, `[episodes, agents]`.

    Every env plays the same number of episodes: taking the first to end would favour short ones.
    """
    config = config.with_task(max_steps=config.task.max_steps or MOST_STEPS_AN_EPISODE)
    n_envs = n_episodes if config.task.family.vectorised else min(n_episodes, config.n_envs)
    rounds = math.ceil(n_episodes / n_envs)
    devices = dict.fromkeys([device, *(group.device for group in groups.values())])
    randomness = Randomness([each for each in devices if each.type == "cuda"])

    with (
        randomness.set_aside(derive_seed(seed, "acting")),
        closing(make_env(config, n_envs, derive_seed(seed, "env"), device, training=False)) as env,
    ):
        collector = Collector(env, groups)
        ended: list[list[dict[str, Tensor]]] = [[] for _ in range(n_envs)]
        while min(map(len, ended)) < rounds:
            safe_point()
            played = collector.play(acting_in(config))
            for index in played.episode_over.nonzero().flatten().tolist():
                ended[index].append({name: total[index] for name, total in played.returns.items()})
    episodes = [each[number] for number in range(rounds) for each in ended][:n_episodes]
    return {name: torch.stack([episode[name] for episode in episodes]) for name in groups}
