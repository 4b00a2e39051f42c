"""Scoring the policies on envs of their own, with no trace in the training's random streams."""

import math
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import NamedTuple

import torch

from marltui.config.schema import Config
from marltui.learner.data.collection import Acting, Actor, Collector
from marltui.learner.data.episodes import Tally, along_time, episode_metrics
from marltui.learner.envs.factory import make_env
from marltui.learner.envs.grouped import Lineage
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.randomness import Randomness, derive_seed
from marltui.learner.tensors import map_tensors, take

# For a task with no max_steps, whose episodes a greedy policy might never end.
MOST_STEPS_AN_EPISODE = 10_000


class Evaluation(NamedTuple):
    episodes: list[Tally]
    specs: Mapping[str, GroupSpec]

    def metrics(self) -> dict[str, float]:
        together: Tally = map_tensors(lambda *xs: torch.cat(xs), *self.episodes)
        return episode_metrics(together, self.specs)

    def per_episode(self) -> list[dict[str, float]]:
        return [episode_metrics(episode, self.specs) for episode in self.episodes]

    def returns(self) -> dict[str, list[float]]:
        """Each group's, by episode."""
        return {
            name: [episode.ended(name).double().mean().item() for episode in self.episodes]
            for name in self.specs
        }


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
    lineage: Lineage | None = None,
) -> Evaluation:
    """Every env plays equally many episodes: taking the first to end would favour short ones."""
    config = config.with_task(max_steps=config.task.max_steps or MOST_STEPS_AN_EPISODE)
    n_envs = n_episodes if config.takes_any_n_envs else min(n_episodes, config.n_envs)
    rounds = math.ceil(n_episodes / n_envs)
    devices = dict.fromkeys([device, *(group.device for group in groups.values())])
    randomness = Randomness([each for each in devices if each.type == "cuda"])

    agents = {name: list(group.spec.agents) for name, group in groups.items()}
    lineage, env_seed = (lineage or Lineage())._replace(agents=agents), derive_seed(seed, "env")
    with (
        randomness.set_aside(derive_seed(seed, "acting")),
        closing(make_env(config, n_envs, env_seed, device, training=False, lineage=lineage)) as env,
    ):
        collector = Collector(env, groups)
        steps, ends = [], [[0] for _ in range(n_envs)]
        while min(map(len, ends)) <= rounds:
            safe_point()
            steps.append(step := collector.play(acting_in(config))[1])
            for index in step.over.nonzero().flatten().tolist():
                ends[index].append(len(steps))
    tally = along_time(steps)
    spans = [(index, slice(*at[n : n + 2])) for n in range(rounds) for index, at in enumerate(ends)]
    return Evaluation([take(tally, span) for span in spans[:n_episodes]], env.groups)
