"""Algorithms as users would write them, right and wrong."""

import random
from collections import deque

import numpy as np
import torch
from torch import nn

from marltui.algorithms import (
    Fixed,
    Iql,
    Live,
    Mappo,
    OffPolicy,
    OnPolicy,
    Phase,
    PpoSettings,
    Settings,
    Stochastic,
)


class ReinforceSettings(Settings):
    bonus: Live[float] = 0.0
    widths: Fixed[tuple[int, ...]] = (4, 4)
    baseline: float = 0.0


class Reinforce(Stochastic, OnPolicy):
    """No critic."""

    settings: ReinforceSettings

    def build(self):
        self.add_stochastic_policy()

    def prepare(self, experience):
        nothing = torch.zeros_like(experience.rows.reward)
        return {"return": self.advantages(experience, nothing, 1.0)}

    def losses(self, batch):
        log_prob = self.distribution(batch.now).log_prob(batch.now.decision.action)
        self.log("bonus", self.settings.bonus)
        return {"policy": -batch.mean(log_prob * (batch.extras["return"] - self.settings.baseline))}


class Hoarder(Mappo):
    """Python state of every kind, on which its loss depends."""

    def build(self):
        super().build()
        self.calls, self.window, self.by_name = 0, deque(maxlen=3), {}
        self.average, self.array = torch.zeros((), device=self.device), np.zeros(2)
        self.dice = [random.Random(1), np.random.default_rng(1)]
        self.fixed = nn.Linear(1, 1).requires_grad_(False)

    def losses(self, batch):
        losses = super().losses(batch)
        self.calls += 1
        self.later = getattr(self, "later", 0.0) + self.dice[0].random() + self.dice[1].random()
        self.window.append(losses["critic"].item())
        self.by_name[self.calls % 2] = np.float32(self.later)
        self.average.lerp_(losses["critic"].detach(), 0.1)
        self.array += 1
        weight = self.calls + sum(self.window) + sum(self.by_name.values()) + self.array.sum()
        return losses | {"critic": losses["critic"] * (weight + self.average + self.fixed.bias[0])}

    def metrics(self):
        return super().metrics() | {"calls": self.calls}


class Counting(Mappo):
    def build(self):
        super().build()
        self.calls = 0

    def losses(self, batch):
        self.calls += 1
        return super().losses(batch)


class Promising(Counting):
    capturable = True


class HeirOfPromising(Promising):
    pass


class Alternating(Mappo):
    def phases(self):
        return [
            Phase(self.critic_losses, ["critic"]),
            Phase(self.through_the_critic, ["policy"], every=3),
        ]

    def through_the_critic(self, batch):
        return self.policy_losses(batch) | {"pull": batch.mean(self.value(batch.now))}


class Warming(Iql):
    """Its greedy action follows an attribute, so that has to reach `eval` and `export`."""

    def build(self):
        super().build()
        self.favourite = 0

    def choose(self, outputs, view, acting):
        return {"action": torch.zeros_like(outputs.argmax(-1)) + self.favourite}, None

    def losses(self, batch):
        self.favourite = 1
        return super().losses(batch)


class KeenSettings(PpoSettings):
    entropy_coef: Live[float] = 0.25
    keenness: int


class Keen(Mappo):
    settings: KeenSettings


class Forgetful(Counting):
    def build(self):
        super().build()
        self.handle = iter(range(9))


class StrayWeights(Mappo):
    def build(self):
        super().build()
        self.head = nn.Linear(1, 1)


class NoChoice(OffPolicy):
    def build(self):
        self.add_policy(1)


class NoPolicy(Reinforce):
    def build(self):
        pass


class BareAction(Reinforce):
    def choose(self, outputs, view, acting):
        return super().choose(outputs, view, acting)[0]


class FlatAction(Reinforce):
    def choose(self, outputs, view, acting):
        return {"action": outputs}, None


class BareLoss(Mappo):
    def losses(self, batch):
        return super().losses(batch)["critic"]


class WideLoss(Mappo):
    def losses(self, batch):
        return {"value": self.value(batch.now)}


class WrongModule(Mappo):
    def phases(self):
        return [Phase(self.losses, ["critics"])]


class NothingToTrain(Mappo):
    def phases(self):
        return [Phase(self.critic_losses, ["policy"])]


class Usurper(Mappo):
    def metrics(self):
        return {"return": 1000}


class ForeignSettings(Mappo):
    settings: ReinforceSettings


class Stranger:
    pass
