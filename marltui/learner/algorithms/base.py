"""What every algorithm is to the trainer: a group's networks, a way to act and a way to learn."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from marltui.config.models import DicoConfig
from marltui.config.schema import Config
from marltui.config.sharing import Sharing, block_of_each
from marltui.errors import UsageError
from marltui.learner.algorithms.range_keeper import RangeKeeper
from marltui.learner.data.collection import Acting
from marltui.learner.data.experience import Decision, Experience, Rows, empty_rows, recent_part
from marltui.learner.data.replay import Storage
from marltui.learner.envs.grouped import View
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.models.actions import ActionSpace
from marltui.learner.models.dico import Dico
from marltui.learner.models.network import Network
from marltui.learner.models.stacked import Blocks, ModuleT, evaluating
from marltui.learner.optim.gauges import Gauges, Readings
from marltui.learner.optim.non_finite import require_finite
from marltui.learner.optim.trainable import Trainable
from marltui.learner.optim.updates import Objective, Updater
from marltui.learner.tensors import Tensors, directly, leaves, move, restructure, take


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
    output_name = "policy outputs"

    def __init__(self, setup: Setup) -> None:
        self.spec, self.sharing, self.device = setup.spec, setup.sharing, setup.device
        self.experiment, self._setup = setup.config.experiment, setup
        self.actions = ActionSpace(self.spec, self.device)
        self.modules: dict[str, Trainable[Any]] = {}
        self.gauges = Gauges()
        self.updater, self.run_step = Updater(self.spec.name, self.modules, self.gauges), directly
        self.frozen = False
        self.recent: Rows | None = None
        """Some of the last batch, as `[batch, time, ...]`, to compare and merge networks on."""
        self._range_keeper: RangeKeeper | None = None

    @abstractmethod
    def choose(self, outputs: Tensor, view: View, acting: Acting) -> tuple[Tensors, Tensor | None]:
        """From the policy's outputs to an action, with its log-prob if training needs that."""

    @abstractmethod
    def learn(self, experience: Experience) -> Iterator[None]:
        """Train on one iteration's experience, yielding wherever it is safe to pause."""

    @abstractmethod
    def distance(self, one: Tensor, other: Tensor, view: View) -> Tensor:
        """How differently two policies' outputs act: `[..., agents]`."""

    def imitation_loss(self, student: Tensor, teacher: Tensor, view: View) -> Tensor:
        return (student - teacher).square().mean(-1)

    def critic_outputs(self, critic: Any, batch: Rows) -> Tensor:
        outputs: Tensor = critic(batch.view, action=self.actions.vector(batch.decision.action))
        return outputs

    def configure(self, config: Config) -> None:
        """Take up the group's live settings."""
        self.experiment = config.experiment
        for module in self.modules.values():
            module.configure(config.experiment)
        if isinstance(self.policy.network, Dico) and isinstance(config.model, DicoConfig):
            self.policy.network.desired.fill_(config.model.desired_snd)

    def observe(self, experience: Experience) -> None:
        """Take in a batch, frozen or not."""
        self.recent = move(recent_part(experience, self.recurrent), "cpu")

    def settle(self) -> None:
        """After learning, and before acting again."""
        if isinstance(self.policy.network, Dico) and self.recent is not None:
            self.policy.network.calibrate(move(self.recent.view, self.device))

    def forget(self, agents: list[int]) -> None:
        """Drop the stored RNN states of agents whose networks can no longer read them."""
        if self.recent is not None:
            self.recent.decision.rnn_state[:, :, agents] = 0

    @property
    def policy(self) -> Trainable[Network]:
        return self.modules["policy"]

    @property
    def networks(self) -> list[Network]:
        parts = (part for each in self.modules.values() for part in each.network.modules())
        return [part for part in parts if isinstance(part, Network)]

    @property
    def replay_bytes(self) -> int:
        return 0

    @property
    def rnn_state_size(self) -> int:
        return self.policy.network.rnn_state_size

    @property
    def recurrent(self) -> bool:
        return any(network.rnn_state_size for network in self.networks)

    def rehearse(self, view: View) -> None:
        for network in self.networks:
            n_envs = None if isinstance(network, Dico) else 1  # it also makes its first estimate
            network.rehearse(move(take(view, (slice(n_envs), None)), self.device))

    def act(self, view: View, rnn_state: Tensor, acting: Acting) -> tuple[Decision, Tensor]:
        """One step, on `[envs, agents, ...]`. Also returns the RNN state after it."""
        action, log_prob, after, outputs = self.run_step(self._decide, (view, rnn_state), acting)
        require_finite(self.spec, {self.output_name: outputs}, view)
        return Decision(action, log_prob, rnn_state), after

    def _decide(
        self, given: tuple[View, Tensor], acting: Acting
    ) -> tuple[Tensors, Tensor, Tensor, Tensor]:
        view, rnn_state = given
        with evaluating(self.policy.network) as network:
            sequence, after = network.advance(take(view, (slice(None), None)), rnn_state)
        action, log_prob = self.choose(outputs := sequence[:, 0], view, acting)
        log_prob = torch.zeros_like(outputs[..., 0]) if log_prob is None else log_prob
        return {name: action[name] for name in self.spec.action}, log_prob, after, outputs

    def add_policy(
        self, n_outputs: int, means: list[int] | None = None, delayed: bool = False
    ) -> None:
        """`means` are the outputs that DiCo may deviate, for an algorithm that works with it."""
        model = self._setup.config.model
        if not isinstance(model, DicoConfig):
            blocks = block_of_each(self.sharing, self.spec.agents)
            self.add("policy", Network(model, self.spec, n_outputs, blocks), blocks, delayed)
            return
        if not means or self.actions.choices:
            raise UsageError(
                "model=dico needs PPO or DDPG with only continuous actions, unlike group "
                f"{self.spec.name}."
            )
        self.sharing, dico = False, Dico(model, self.spec, n_outputs, means)
        self.add("policy", dico, block_of_each(False, self.spec.agents))
        self._range_keeper = RangeKeeper(dico, self.actions, self.experiment, model.range_lr)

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

    def counted(self, batch: Rows) -> Tensor:
        """What the loss terms are means over."""
        return batch.live

    def minimise(self, gather: Callable[[], Any], losses: Callable[[Any], Tensors]) -> Readings:
        """One optimizer step of every module, on the sum of a minibatch's loss terms."""
        return self.updater.step(
            Objective(gather, losses, lambda batch: self.counted(batch.now), self._keep_in_range)
        )

    def _keep_in_range(self, batch: Any) -> Tensors:
        return {"range": self._range_keeper.step(batch.now.view)} if self._range_keeper else {}

    def state_dict(self) -> dict[str, Any]:
        return {
            "sharing": self.sharing,
            "frozen": self.frozen,
            "modules": {name: module.state_dict() for name, module in self.modules.items()},
            "recent": self.recent and leaves(self.recent),
            "range": self._range_keeper and self._range_keeper.state_dict(),
        }

    def load_networks(self, state: dict[str, Any]) -> None:
        self.sharing = state["sharing"]
        for name, saved in state["modules"].items():
            if saved["blocks"] != self.modules[name].blocks:
                self.modules[name] = self.modules[name].repartitioned(saved["blocks"])
            self.modules[name].load_state_dict(saved)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.load_networks(state)
        self.frozen, recent = state["frozen"], state["recent"]
        self.recent = recent and restructure(empty_rows(self.spec), [x.clone() for x in recent])
        if self._range_keeper is not None:
            self._range_keeper.load_state_dict(state["range"])
