"""`plays=past`: a learner against a bounded pool of its earlier selves."""

import copy
import random
from typing import Any

import torch

from marltui.config.dotted import flattened
from marltui.config.live import live_keys
from marltui.config.schema import Config
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.collection import Actor
from marltui.learner.data.experience import Experience
from marltui.learner.opponents.actors import StandIn
from marltui.learner.tensors import either, move


class SelfPlay:
    """Who is played by the pool is fixed for each env, so it holds through any episode.

    With a twin, the two groups change seats in every other env, and the learner learns from both.
    A lone group has the pool in all seats but one, in every other env. Any other has it in all.
    """

    def __init__(
        self,
        learner: Algorithm,
        double: Algorithm,
        twin: Algorithm | None,
        alone: bool,
        n_envs: int,
    ) -> None:
        """`double` is built like `learner`, and takes the weights of one earlier self at a time."""
        self._learner, self._double, self._twin = learner, double, twin
        self._pool: list[dict[str, Any]] = []
        envs, seats = torch.arange(n_envs)[:, None], torch.arange(len(learner.spec.agents))
        self._past = (envs % 2 == 1) & ((seats != envs // 2 % len(seats)) | (not alone))

    @property
    def actors(self) -> dict[str, Actor]:
        seats = [(self._learner, self._past), *([(self._twin, ~self._past)] if self._twin else [])]
        return {x.spec.name: StandIn(x, self._learner, (self._double, mask)) for x, mask in seats}

    def draw(self, generator: random.Random, adding: bool, config: Config) -> None:
        """Pick this iteration's opponent. A full pool loses any self but its newest, at random.

        `config` is the learner's in this iteration.
        """
        if adding or not self._pool:
            state = self._learner.acting_state()
            for module in state["modules"].values():
                module["optimizer"] = {}
            self._pool.append(copy.deepcopy(state) | {"settings": _acting_settings(config)})
        while len(self._pool) > self._learner.experiment.pool_size:
            del self._pool[generator.randrange(len(self._pool) - 1)]
        drawn = generator.choice(self._pool)
        self._double.configure(config.with_values(drawn["settings"]))
        self._double.load_acting_state(drawn)

    def keep_own(self, experience: dict[str, Experience]) -> None:
        """Leaves the learner with the steps that it took itself."""
        rows, grid = experience[name := self._learner.spec.name]
        numbers = torch.arange(len(rows.is_step), device=grid.device)
        envs = torch.bucketize(numbers, grid[:, 0].contiguous(), right=True) - 1
        past = move(self._past, grid.device)[envs]
        if self._twin is not None:
            rows = either(past[:, 0], experience[self._twin.spec.name].rows, rows)
        else:
            view = rows.view._replace(alive=rows.view.alive & ~past)
            rows = rows._replace(view=view, reward=rows.reward.masked_fill(past, 0))
        experience[name] = Experience(rows, grid)

    def state_dict(self) -> list[dict[str, Any]]:
        return list(self._pool)

    def load_state_dict(self, state: list[dict[str, Any]]) -> None:
        self._pool = copy.deepcopy(state)


def _acting_settings(config: Config) -> dict[str, Any]:
    """The live settings that bear on acting. An earlier self keeps its own values of them."""
    values = flattened(plain := config.plain())
    bearing = ("algorithm.", "model.", "experiment.exploration_")
    return {x: values[x] for x in live_keys(plain) if x.startswith(bearing) and x in values}
