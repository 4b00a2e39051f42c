"""Scoring the policies on envs of their own, with no trace in the training's random streams."""

import math
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from marltui.config.schema import Config
from marltui.learner.data.collection import Acting, Actor, Collector
from marltui.learner.data.episodes import Tally, along_time, episode_metrics, joined
from marltui.learner.data.experience import Rows
from marltui.learner.data.flags import Flags
from marltui.learner.data.info_sums import InfoSums
from marltui.learner.data.rollout import StepRecord, as_rows
from marltui.learner.data.summary import Summary
from marltui.learner.envs.factory import make_env
from marltui.learner.envs.grouped import EnvCarryOver, GroupedEnv
from marltui.learner.envs.spec import Box, GroupSpec
from marltui.learner.randomness import Randomness, derive_seed
from marltui.learner.tensors import Tensors, fetch, take

# For a task with no max_steps, whose episodes a greedy policy might never end.
MOST_STEPS_AN_EPISODE = 10_000


class EvaluationStep(NamedTuple):
    """A group's step in every env. Tensors are `[envs, agents, ...]`, but for the first two."""

    episode: Tensor
    """From 0. It is -1 in an env that has played its share, and goes on only for the others."""
    step: Tensor
    live: Tensor
    """Where an agent took a step that counts."""
    observation: Tensors
    action_mask: Tensor
    action: Tensors
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    info: Tensors
    position: Tensor | None = None
    """Before the step, as the observation is. Only VMAS has this and `velocity`."""
    velocity: Tensor | None = None


class Watched(NamedTuple):
    steps: dict[str, EvaluationStep]
    rows: dict[str, Rows]
    """The same steps as the networks took them."""
    over: Tensor


Watch = Callable[[GroupedEnv, Watched], None]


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
    watch: Watch | None = None,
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
            poses = env.poses() if watch else {}
            records, step = collector.play(acting)
            steps.append(step)
            if watch:
                numbers = torch.arange(n_envs) + n_envs * torch.tensor([len(x) - 1 for x in ends])
                episode = numbers.where(numbers < n_episodes, -1).to(env.device)
                watch(env, _watched(env, records, step, episode, poses))
            for index in step.over.nonzero().flatten().tolist():
                ends[index].append(len(steps))
    summary = Flags().completed(fetch(Summary.of(along_time(steps), len(steps))), env)
    tally = InfoSums().completed(summary).steps
    spans = [(index, slice(*at[n : n + 2])) for n in range(rounds) for index, at in enumerate(ends)]
    return Evaluation([take(tally, span) for span in spans[:n_episodes]], env.groups, env.flags)


def _watched(
    env: GroupedEnv,
    records: Mapping[str, StepRecord],
    tally: Tally,
    episode: Tensor,
    poses: Mapping[str, Tensors],
) -> Watched:
    steps = {
        name: EvaluationStep(
            episode,
            tally.length.long() - 1,
            view.alive & (episode >= 0)[:, None],
            {key: view.observation[key] for key in env.groups[name].observation},
            view.action_mask,
            decision.action,
            outcome.reward,
            outcome.terminated,
            tally.last[name] & ~outcome.terminated,
            tally.info[name],
            **poses.get(name, {}),
        )
        for name, (view, decision, outcome) in records.items()
    }
    return Watched(steps, {name: as_rows(x, tally.over) for name, x in records.items()}, tally.over)
