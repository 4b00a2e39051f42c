"""Scoring the policies on envs of their own, with no trace in the training's random streams."""

import math
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch

from marltui.config.schema import Config
from marltui.learner.data.collection import Acting, Actor, Collector
from marltui.learner.data.episodes import Tally, along_time, episode_metrics, joined
from marltui.learner.data.flags import Flags
from marltui.learner.data.summary import Summary
from marltui.learner.envs.factory import make_env
from marltui.learner.envs.grouped import EnvCarryOver
from marltui.learner.envs.spec import Box, GroupSpec
from marltui.learner.randomness import Randomness, derive_seed
from marltui.learner.tensors import fetch, take

# For a task with no max_steps, whose episodes a greedy policy might never end.
MOST_STEPS_AN_EPISODE = 10_000


class Evaluation(NamedTuple):
    episodes: list[Tally]
    specs: Mapping[str, GroupSpec]
    flags: dict[str, dict[str, bool]]
    """As in its `EnvCarryOver`, with those that it has met."""

    def metrics(self) -> dict[str, float]:
        return episode_metrics(joined(self.episodes), self.specs)

    def std(self) -> dict[str, float]:
        """Of each metric, over the episodes that have it."""
        episodes = self.per_episode()
        samples = {key: [x[key] for x in episodes if key in x] for key in self.metrics()}
        return {key: float(np.std(values, ddof=1)) for key, values in samples.items() if values[1:]}

    def per_episode(self) -> list[dict[str, float]]:
        return [episode_metrics(episode, self.specs) for episode in self.episodes]

    def returns(self) -> dict[str, list[float]]:
        """Each group's, by episode."""
        return {
            name: [episode.ended(name).double().mean().item() for episode in self.episodes]
            for name in self.specs
        }


def acting_in(config: Config, actors: Mapping[str, Actor]) -> Acting:
    """On a grid, agents that always take their likeliest action block one another for good."""
    greedy = config.experiment.evaluation_deterministic_actions
    if greedy == "auto":
        greedy = any(
            isinstance(x, Box) for each in actors.values() for x in each.spec.action.values()
        )
    return "greedy" if greedy else "sample"


def seed_at(config: Config, iteration: int) -> int:
    number = 0 if config.experiment.evaluation_static else iteration
    return derive_seed(config.seed, "evaluation", number)


@torch.no_grad()
def evaluate(
    config: Config,
    actors: Mapping[str, Actor],
    n_episodes: int,
    seed: int,
    device: torch.device,
    safe_point: Callable[[], None] = lambda: None,
    carry_over: EnvCarryOver | None = None,
) -> Evaluation:
    """Every env plays equally many episodes: taking the first to end would favour short ones."""
    config = config.with_task(max_steps=config.task.max_steps or MOST_STEPS_AN_EPISODE)
    n_envs = config.n_envs_to_play(n_episodes)
    rounds = math.ceil(n_episodes / n_envs)
    devices = dict.fromkeys([device, *(actor.device for actor in actors.values())])
    randomness = Randomness([each for each in devices if each.type == "cuda"])

    agents = {name: list(actor.spec.agents) for name, actor in actors.items()}
    carry_over, env_seed = (
        (carry_over or EnvCarryOver())._replace(agents=agents),
        derive_seed(seed, "env"),
    )
    with (
        randomness.set_aside(derive_seed(seed, "acting")),
        closing(
            make_env(config, n_envs, env_seed, device, training=False, carry_over=carry_over)
        ) as env,
    ):
        collector = Collector(env, actors)
        steps, ends, acting = [], [[0] for _ in range(n_envs)], acting_in(config, actors)
        while min(map(len, ends)) <= rounds:
            safe_point()
            steps.append(step := collector.play(acting)[1])
            for index in step.over.nonzero().flatten().tolist():
                ends[index].append(len(steps))
    tally = Flags().completed(fetch(Summary.of(along_time(steps), len(steps))), env).steps
    spans = [(index, slice(*at[n : n + 2])) for n in range(rounds) for index, at in enumerate(ends)]
    return Evaluation([take(tally, span) for span in spans[:n_episodes]], env.groups, env.flags)
