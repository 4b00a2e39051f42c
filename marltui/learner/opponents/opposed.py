"""Which sides play against each other. Each is also evaluated against random players."""

from collections.abc import Callable, Collection, Iterator, Mapping
from statistics import fmean
from typing import Any

import torch

from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.collection import Actor
from marltui.learner.data.episodes import Tally
from marltui.learner.data.evaluation import Evaluation
from marltui.learner.opponents.actors import RandomPlayer, StandIn

# Between two sides' returns, from episode to episode. Pure rivalry gives -1, and chance gives
# this less than once in a thousand after so many episodes.
OPPOSED, LEAST_EPISODES = -0.5, 50


class OpposedGroups:
    """A side is a group, or either agent of a lone group of two."""

    def __init__(self, algorithms: Mapping[str, Algorithm]) -> None:
        self._algorithms, (first, *others) = algorithms, algorithms.values()
        self._by_seat = not others and len(first.spec.agents) == 2
        self._sides = list(first.spec.agents if self._by_seat else algorithms)
        self._products = torch.zeros(len(self._sides), len(self._sides), dtype=torch.double)
        self._opposed, self._count = self._products.bool(), 0

    @property
    def exists(self) -> bool:
        return bool(self._opposed.any())

    def follow(self, tally: Tally) -> None:
        """Each batch is centred by itself, so that what both sides learn doesn't count."""
        ended = [tally.ended(name).double() for name in self._algorithms]
        returns = ended[0] if self._by_seat else torch.stack([x.mean(1) for x in ended], 1)
        if len(returns) > 1:
            centred = returns - returns.mean(0)
            self._products = self._products + centred.T @ centred
            self._count += len(returns) - 1
        if self._count >= LEAST_EPISODES:
            sizes = self._products.diagonal().sqrt()
            self._opposed = self._opposed | (self._products < OPPOSED * sizes.outer(sizes))

    def progress(
        self,
        actors: Mapping[str, Actor],
        learners: Collection[str],
        play: Callable[[Mapping[str, Actor]], Evaluation],
    ) -> dict[str, float]:
        """Each learning side's return, with random players in the place of its opponents."""
        returns = {
            side: play(players).metrics()[f"return/{side}"]
            for side, players in self._matches(actors)
            if side.partition("/")[0] in learners
        }
        sizes = {name: len(algorithm.spec.agents) for name, algorithm in self._algorithms.items()}
        team = sum(value * sizes.get(side, 1) for side, value in returns.items())
        if self._by_seat and returns:
            returns[next(iter(self._algorithms))] = fmean(returns.values())
        metrics = {f"return_vs_random/{side}": value for side, value in returns.items()}
        return metrics | {"team_return_vs_random": team} if returns else {}

    def _matches(self, actors: Mapping[str, Actor]) -> Iterator[tuple[str, dict[str, Actor]]]:
        """For each side that has opponents: `GROUP` or `GROUP/AGENT`, and who then acts."""
        for side, opposed in zip(self._sides, self._opposed, strict=True):
            if opposed.any() and self._by_seat:
                [(name, group)] = self._algorithms.items()
                player = StandIn(group, actors[name], (RandomPlayer(group), opposed[None]))
                yield f"{name}/{side}", {name: player}
            elif opposed.any():
                others = (x for x, flag in zip(self._sides, opposed, strict=True) if flag)
                yield side, {**actors, **{x: RandomPlayer(self._algorithms[x]) for x in others}}

    def state_dict(self) -> dict[str, Any]:
        return {"products": self._products, "opposed": self._opposed, "count": self._count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._products, self._opposed = state["products"].clone(), state["opposed"].clone()
        self._count = state["count"]
