"""What every algorithm is to the trainer: one group's networks, a way to act and a way to learn."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from marltui.config.sharing import Sharing, block_of_each
from marltui.learner.envs.grouped import GroupSpec, View
from marltui.learner.experience import Decision, Experience
from marltui.learner.tensors import Tensors
from marltui.learner.trainable import Trainable


class Algorithm(ABC):
    def __init__(self, spec: GroupSpec, sharing: Sharing, device: torch.device) -> None:
        self.spec = spec
        self.sharing = sharing
        self.device = device
        self.modules: dict[str, Trainable] = {}
        self.measured: defaultdict[tuple[str, str], list[Tensor]] = defaultdict(list)

    @abstractmethod
    def act(self, view: View, greedy: bool) -> Decision: ...

    @abstractmethod
    def learn(self, experience: Experience) -> Iterator[None]:
        """Train on one iteration's experience, yielding wherever it is safe to pause."""

    @property
    def policy(self) -> Trainable:
        return self.modules["policy"]

    def minimise(self, losses: Tensors, *modules: str) -> None:
        """One optimizer step of these modules, on the sum of the loss terms."""
        torch.stack(list(losses.values())).sum().backward()
        for name, loss in losses.items():
            self.measured["loss", name].append(loss.detach())
        for name in modules:
            self.measured["grad_norm", name].append(self.modules[name].step())

    def policy_under(self, sharing: Sharing) -> Trainable:
        """The policy as it would be under another sharing. Changes nothing."""
        return self.policy.repartitioned(block_of_each(sharing, self.spec.agents))

    def adopt(self, sharing: Sharing, policy: Trainable) -> None:
        self.sharing, self.modules["policy"] = sharing, policy

    def state_dict(self) -> dict[str, Any]:
        modules = {name: module.state_dict() for name, module in self.modules.items()}
        return {"sharing": self.sharing, "modules": modules}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.adopt(state["sharing"], self.policy_under(state["sharing"]))
        for name, module in self.modules.items():
            module.load_state_dict(state["modules"][name])
