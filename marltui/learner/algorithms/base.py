"""What every algorithm is to the trainer: a group's networks, a way to act and a way to learn."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from marltui.config.schema import Config
from marltui.config.sharing import Sharing, block_of_each
from marltui.learner.envs.grouped import View
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.experience import Decision, Experience
from marltui.learner.models.actions import ActionSpace
from marltui.learner.models.network import Network
from marltui.learner.models.stacked import Blocks, ModuleT
from marltui.learner.replay import Storage
from marltui.learner.tensors import Tensors, move, take
from marltui.learner.trainable import Trainable

Acting = Literal["explore", "sample", "greedy"]
"""As in training; from the policy without exploration noise; or its most likely action."""


@dataclass(frozen=True)
class Setup:
    config: Config
    """With the group's own algorithm, models and learning rate."""
    spec: GroupSpec
    sharing: Sharing
    device: torch.device
    storage: Storage
    total_frames: int


class Algorithm(ABC):
    def __init__(self, setup: Setup) -> None:
        self.spec, self.sharing, self.device = setup.spec, setup.sharing, setup.device
        self.experiment, self._setup = setup.config.experiment, setup
        self.actions = ActionSpace(self.spec, self.device)
        self.modules: dict[str, Trainable[Any]] = {}
        self.measured: defaultdict[tuple[str, str], list[Tensor]] = defaultdict(list)

    @abstractmethod
    def choose(self, outputs: Tensor, view: View, acting: Acting) -> tuple[Tensors, Tensor | None]:
        """From the policy's outputs to an action, with its log-prob if training needs that."""

    @abstractmethod
    def learn(self, experience: Experience) -> Iterator[None]:
        """Train on one iteration's experience, yielding wherever it is safe to pause."""

    @property
    def policy(self) -> Trainable[Network]:
        return self.modules["policy"]

    @property
    def networks(self) -> list[Network]:
        parts = (part for each in self.modules.values() for part in each.network.modules())
        return [part for part in parts if isinstance(part, Network)]

    @property
    def recurrent(self) -> bool:
        return any(network.memory_size for network in self.networks)

    def rehearse(self, view: View) -> None:
        for network in self.networks:
            network.rehearse(move(take(view, (slice(1), None)), self.device))

    def act(self, view: View, memory: Tensor, acting: Acting) -> tuple[Decision, Tensor]:
        """One step, on `[envs, agents, ...]`. Also returns the memory after it."""
        network = self.policy.network.eval()
        outputs, after = network.advance(take(view, (slice(None), None)), memory)
        network.train()
        action, log_prob = self.choose(outputs[:, 0], view, acting)
        log_prob = torch.zeros_like(outputs[:, 0, :, 0]) if log_prob is None else log_prob
        return Decision({name: action[name] for name in self.spec.action}, log_prob, memory), after

    def add_policy(self, n_outputs: int, delayed: bool = False) -> None:
        blocks = block_of_each(self.sharing, self.spec.agents)
        self.add(
            "policy",
            Network(self._setup.config.model, self.spec, n_outputs, blocks),
            blocks,
            delayed,
        )

    def make_critic(self, n_outputs: int, blocks: Blocks, **inputs: int) -> Network:
        config = self._setup.config
        centralised = config.algorithm.centralised
        return Network(
            config.critic_model, self.spec, n_outputs, blocks, centralised=centralised, **inputs
        )

    def add(
        self, name: str, network: ModuleT, blocks: Blocks = (0,), delayed: bool = False
    ) -> Trainable[ModuleT]:
        self.modules[name] = Trainable(network.to(self.device), blocks, self.experiment, delayed)
        return self.modules[name]

    def minimise(self, losses: Tensors) -> None:
        """One optimizer step of every module, on the sum of the loss terms."""
        torch.stack(list(losses.values())).sum().backward()
        for name, loss in losses.items():
            self.measured["loss", name].append(loss.detach())
        for name, module in self.modules.items():
            self.measured["grad_norm", name].append(module.step())

    def policy_under(self, sharing: Sharing) -> Trainable[Network]:
        """The policy as it would be under another sharing. Changes nothing."""
        return self.policy.repartitioned(block_of_each(sharing, self.spec.agents))

    def adopt(self, sharing: Sharing, policy: Trainable[Network]) -> None:
        self.sharing, self.modules["policy"] = sharing, policy

    def state_dict(self) -> dict[str, Any]:
        modules = {name: module.state_dict() for name, module in self.modules.items()}
        return {"sharing": self.sharing, "modules": modules}

    def load_networks(self, state: dict[str, Any]) -> None:
        self.adopt(state["sharing"], self.policy_under(state["sharing"]))
        for name, module in self.modules.items():
            module.load_state_dict(state["modules"][name])

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.load_networks(state)
