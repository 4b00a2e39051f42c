"""What every algorithm is to the trainer: a group's networks, a way to act and a way to learn."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from marltui.config.schema import Config
from marltui.config.sections.algorithms import ALGORITHMS, Settings
from marltui.config.sections.declaration import TRAITS
from marltui.config.sections.experiment import ExperimentConfig
from marltui.config.sections.sharing import Sharing, block_of_each
from marltui.errors import UsageError
from marltui.learner.algorithms.attributes import Attributes
from marltui.learner.algorithms.dico import DicoPolicy
from marltui.learner.algorithms.peers import Peers
from marltui.learner.algorithms.policy import Policy
from marltui.learner.algorithms.settings import settings_for
from marltui.learner.algorithms.trunk import (
    NEEDS_A_CRITIC,
    PolicyWithValue,
    ValueOutput,
    require_sharable,
)
from marltui.learner.data.collection import Acting
from marltui.learner.data.experience import Decision, Experience, Rows, empty_rows, recent_part
from marltui.learner.data.info_columns import fit_info_columns, info_keys_of
from marltui.learner.data.inputs import Inputs
from marltui.learner.data.replay import Replay, Storage
from marltui.learner.data.rewards import Rewards
from marltui.learner.envs.actions import ActionSpace
from marltui.learner.envs.grouped import View
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.models.network import Ensemble, Network, Options
from marltui.learner.models.other_groups import Others
from marltui.learner.models.stacked import Blocks, ModuleT, evaluating
from marltui.learner.noise import permutation
from marltui.learner.optim.gauges import Gauges, Measured, Readings
from marltui.learner.optim.non_finite import require_finite
from marltui.learner.optim.phases import Phase
from marltui.learner.optim.trainable import Trainable
from marltui.learner.optim.updates import Gather, Updater
from marltui.learner.tensors import Tensors, directly, leaves, move, restructure, take
from marltui.runs.migrations.checkpoints import add_masks, add_other_groups, widen_critics

POLICIES: dict[str, type[Policy]] = {"dico": DicoPolicy}
"""The models that need more than a network."""


@dataclass(frozen=True)
class Setup:
    config: Config
    """With the group's own algorithm, models and learning rate."""
    spec: GroupSpec
    sharing: Sharing
    device: torch.device
    storage: Storage
    total_frames: int
    others: Sequence[GroupSpec] = ()
    """The env's other groups."""


class Algorithm(ABC):
    settings: Settings
    """A subclass declares its config keys by annotating this with a class of its own."""
    on_policy: ClassVar[bool]
    centralised: ClassVar[bool] = False
    """Whether critics see all agents, or the env's global state."""
    takes_continuous: ClassVar[bool] = True
    takes_discrete: ClassVar[bool] = True
    capturable: ClassVar[bool] = False
    """Whether acting and the losses do the same tensor operations each time. Never inherited."""
    acts_together: ClassVar[bool] = False
    """Whether `choose` gives an agent an action that depends on the other agents' outputs."""
    takes_turns: ClassVar[bool] = False
    """Whether it has to learn in a random order with the other groups that do."""
    output_name: ClassVar[str] = "policy outputs"
    info_keys: Sequence[str] = ()
    """The numbers in the env's `info` that it needs in its rows."""
    replay: Replay | None = None
    _dumped: tuple[object, object]

    def __init_subclass__(cls) -> None:
        cls.capturable = vars(cls).get("capturable", False)
        code = f"{cls.__module__.removeprefix(f'{__package__}.')}:{cls.__name__}"
        for spec in (each for each in ALGORITHMS.values() if each.code == code):
            for trait in TRAITS:
                setattr(cls, trait, getattr(spec, trait))

    @classmethod
    def for_actions(cls, spec: GroupSpec) -> "type[Algorithm]":
        """The class that trains a group with these actions."""
        return cls

    def __init__(self, setup: Setup) -> None:
        self.sharing, self.device = setup.sharing, setup.device
        self._setup, self._auto_gamma = setup, 0.9
        self._take_experiment(setup.config.experiment)
        self.settings = settings_for(type(self), setup.config.algorithm)
        self.actions = ActionSpace(setup.spec, self.device)
        self.inputs = Inputs(setup.spec, setup.config, self.actions)
        self.spec = self.inputs.spec
        self.rewards = Rewards(self.experiment, self.device, self.spec.shaping)
        self.info_in_rows: list[str] = []
        self.episode_metrics: Mapping[str, float] = {}
        """Of the episodes that this iteration reports, if any."""
        self._trunk_is_open = False
        self.modules: dict[str, Trainable[Any]] = {}
        self.critics: list[str] = []
        self.gauges, self.peers = Gauges(), Peers()
        self.updater, self.run_step = Updater(self.spec.name, self.modules, self.gauges), directly
        self._dumped = None, None
        self.run_pass = directly
        """For the passes over a batch that take no gradient. Its last option names the pass."""
        self.updates, self.frozen = 0, False
        self.recent: Rows | None = None
        """Some of the last batch, as `[batch, time, ...]`, to compare and merge networks on."""
        self.safe_point: Callable[[], None] = lambda: None
        self.more_losses: list[Callable[[Any], Tensors]] = []
        """Callbacks' terms, for each phase that trains the policy."""
        self._tensors = {
            name: torch.tensor(float(number), device=self.device)
            for name, number in self._numbers().items()
        }
        curves = setup.config.annealed(setup.spec.name, 0)
        own = {key.partition(".")[2] for key in curves if key.startswith("algorithm.")}
        self.keeps_its_captures = own <= self._read_as_tensors
        """False if an annealed setting makes each iteration need new ones."""
        self.attributes = Attributes(self, self.device)
        self.build()
        if "policy" not in self.modules:
            raise UsageError(f"{type(self).__name__}.build() has to add a policy.")
        if self._trunk_is_open or (self.experiment.share_trunk and not self.policy.n_values):
            raise UsageError(NEEDS_A_CRITIC)
        self.keep_info([*filter(None, [self.spec.shaping]), *info_keys_of(self)])
        self.peers.are_seen = any(network.others.shapes for network in self.networks)
        self.peers.with_actions = any(network.others.with_actions for network in self.networks)
        self.attributes.take_as_built(list(self.modules.values()))
        self._set_rates()

    # What a subclass writes.

    @abstractmethod
    def build(self) -> None:
        """Add the policy, and any critics and other modules."""

    @abstractmethod
    def choose(self, outputs: Tensor, view: View, acting: Acting) -> tuple[Tensors, Tensor | None]:
        """From the policy's outputs to an action, with its log-prob if training needs that."""

    def losses(self, batch: Any) -> Tensors:
        raise UsageError(f"{type(self).__name__} needs a losses() method, or phases() of its own.")

    def phases(self) -> Sequence[Phase]:
        """The optimizer steps that each minibatch gets, in order."""
        return [Phase(self.losses)]

    def metrics(self) -> Mapping[str, Tensor | float | Measured]:
        """After each iteration's learning. They are named as `log` names them."""
        return {}

    def target_action(self, outputs: Tensor, view: View) -> Tensors:
        """The action that a target takes these agents to choose, in any group's critic."""
        return self.choose(outputs, view, "sample")[0]

    def distance(self, one: Tensor, other: Tensor, view: View) -> Tensor:
        """How differently two policies' outputs act: `[..., agents]`."""
        first, second = (self.choose(outputs, view, "greedy")[0] for outputs in (one, other))
        apart: Tensor = (self.actions.vector(first) - self.actions.vector(second)).norm(dim=-1)
        return apart + (self.actions.combination(first) != self.actions.combination(second))

    def imitation_loss(self, student: Tensor, teacher: Tensor, view: View) -> Tensor:
        return (student - teacher).square().mean(-1)

    def randomness(self, outputs: Tensor, rows: Rows) -> Measured | None:
        """From 0 to 1, for the head that has the most left. Unlike entropy, it suits any action."""
        return None

    def critic_outputs(self, critic: Network | Ensemble, batch: Rows) -> Tensor:
        """`[batch, time, agents, ...]`, for merging and probing."""
        copies: list[Any] = list(critic) if isinstance(critic, Ensemble) else [critic]
        action = self.actions.encode(batch.decision.action)
        # The continuous parts come first, so a narrower input gets just those.
        action = nn.functional.pad(action, (0, copies[0].n_actions - action.shape[-1]))
        return torch.cat([network(batch.view, action=action) for network in copies], -1)

    def recorded_value(self, rows: Rows) -> Tensor | None:
        """For a recording: `[batch, time, agents]`, in the units of the env's rewards."""
        if hasattr(self, "value"):
            return self.rewards.unit * self.value(rows)  # type: ignore[no-any-return]
        if not self.critics:
            return None
        critic = self.modules[self.critics[0]].network
        outputs = self.critic_outputs(critic, rows)
        is_one_each = outputs.shape[-1] == (len(critic) if isinstance(critic, Ensemble) else 1)
        return self.rewards.unit * outputs.amin(-1) if is_one_each else None

    # What a subclass calls.

    @property
    def policy(self) -> Policy:
        return self.modules["policy"]  # type: ignore[return-value]

    def add_policy(
        self, n_outputs: int, *, means: Sequence[int] = (), delayed: bool = False
    ) -> Policy:
        """`means` are the outputs that are a continuous action's mean, for a model that asks."""
        config = self._setup.config
        self._trunk_is_open = self.experiment.share_trunk and self.on_policy
        kind = POLICIES.get(config.model.name, PolicyWithValue if self._trunk_is_open else Policy)
        policy = kind(config, self.spec, self.actions, self.sharing, n_outputs, means, delayed)
        self.modules["policy"], self.sharing = policy, not policy.unswitchable and self.sharing
        return policy

    def add_critic(
        self,
        n_outputs: int = 1,
        *,
        name: str = "critic",
        copies: int | None = None,
        delayed: bool = False,
        n_actions: int = 0,
        n_partners: int = 0,
        per_agent: bool = False,
    ) -> Trainable[Any]:
        """A `critic_model`, as `Network` describes it. `copies` stack their outputs in front."""
        model, blocks = self._setup.config.critic_model, self.critic_blocks(self.settings)
        inputs: Any = {
            "centralised": self.centralised,
            "per_agent": per_agent or self.centralised,
            "n_actions": n_actions,
            "n_partners": n_partners,
        }
        if self.centralised and self.experiment.critics_see_all_groups:
            # Only replay's targets know what the others would do after an episode's last step.
            with_actions = not self.on_policy and bool(n_actions or n_partners)
            inputs["others"] = Others(self._setup.others, with_actions)
        is_plain = (n_outputs, copies, delayed, n_actions, n_partners) == (1, None, False, 0, 0)
        if self._trunk_is_open and is_plain and isinstance(self.policy, PolicyWithValue):
            others = inputs.get("others", Others())
            require_sharable(self._setup.config, self.spec, others, self.takes_turns)
            self._trunk_is_open = False
            return ValueOutput(self.policy)  # type: ignore[return-value]
        options = Options.of(self.experiment)
        make = partial(Network, model, self.spec, n_outputs, blocks, options, **inputs)
        made = make() if copies is None else Ensemble(make() for _ in range(copies))
        self.critics.append(name)
        return self._add(name, made, blocks, delayed)

    def add_module(
        self, name: str, module: ModuleT, *, delayed: bool = False
    ) -> Trainable[ModuleT]:
        """Any other weights to train, one copy for the whole group."""
        return self._add(name, module, (0,), delayed)

    def shuffled_agents(self) -> list[int]:
        """The agents' positions in the group, in a random order."""
        return permutation(len(self.spec.agents)).tolist()

    def log(self, name: str, value: Tensor | float) -> None:
        """While learning. Its mean over the iteration becomes `NAME/GROUP`, or `A/GROUP/B`."""
        self.gauges.log(name, value)

    # What the trainer calls.

    @abstractmethod
    def learn(self, experience: Experience) -> None:
        """Train on one iteration's experience."""

    def configure(self, config: Config) -> None:
        """Take up the group's live settings."""
        self._take_experiment(config.experiment)
        if (settings := settings_for(type(self), config.algorithm)) != self.settings:
            self.settings = settings
            for name, number in self._numbers().items():
                self._tensors[name].fill_(number)
        for module in self.modules.values():
            module.configure(config)
        self._set_rates()

    def keep_info(self, keys: Sequence[str]) -> None:
        """Only before any rows are collected or loaded."""
        self.info_in_rows = sorted({*self.info_in_rows, *keys})

    def take_auto_gamma(self, gamma: float) -> None:
        if gamma != self._auto_gamma:
            self._auto_gamma = gamma
            self._take_experiment(self._as_configured)

    @property
    def captured_settings(self) -> object:
        """A capture holds while this stays equal. Users' losses read settings as plain numbers."""
        if self._dumped[0] is not self.settings:  # every step asks
            self._dumped = self.settings, self.settings.model_dump(exclude=self._read_as_tensors)
        return self._dumped[1], self.gamma

    @property
    def _read_as_tensors(self) -> set[str]:
        return set(self._tensors) if type(self).__module__.startswith("marltui.") else set()

    def critic_blocks(self, settings: Settings) -> Blocks:
        return block_of_each(getattr(settings, "share_param_critic", True), self.spec.agents)

    def observe(self, experience: Experience) -> None:
        """Take in a batch, frozen or not."""
        self.recent = move(recent_part(experience, self.recurrent), self.device)
        self.rewards.follow(experience.rows)

    def settle(self, recent: Rows) -> None:
        """After learning. Any earlier, and PPO would train another policy than had acted."""
        for network in self.networks:
            network.follow(recent.view, recent.is_step)
        self.policy.settle(recent)

    def forget(self, agents: list[int]) -> None:
        """Drop the stored RNN states of agents whose networks can no longer read them."""
        if self.recent is not None:
            self.recent.decision.rnn_state[:, :, agents] = 0

    @property
    def networks(self) -> list[Network]:
        parts = (part for each in self.modules.values() for part in each.network.modules())
        return [part for part in parts if isinstance(part, Network)]

    @property
    def rnn_state_size(self) -> int:
        return self.policy.network.rnn_state_size

    @property
    def recurrent(self) -> bool:
        return any(network.rnn_state_size for network in self.networks)

    @property
    def warming_up(self) -> bool:
        """Whether `act` still puts random actions in the place of those that `decide` gives."""
        return False

    def rehearse(self, view: View) -> None:
        for network in self.networks:
            network.rehearse(move(take(view, (slice(None), None)), self.device))

    def act(self, view: View, rnn_state: Tensor, acting: Acting) -> tuple[Decision, Tensor]:
        """One step, on `[envs, agents, ...]`. Also returns the RNN state after it."""
        self.prepare_to_act()
        action, log_prob, after, outputs = self.run_step(self.decide, (view, rnn_state), acting)
        self.check_outputs(outputs, view)
        return Decision(action, log_prob, rnn_state), after

    def prepare_to_act(self) -> None:  # noqa: B027
        """Bring the tensors that `decide` reads up to date."""

    def decide(
        self, given: tuple[View, Tensor], acting: Acting
    ) -> tuple[Tensors, Tensor, Tensor, Tensor]:
        """`act`, in tensor operations alone: action, log-prob, next RNN state and outputs."""
        view, rnn_state = given
        with evaluating(self.policy.network) as network:
            sequence, after = network.advance(take(view, (slice(None), None)), rnn_state)
        chosen = self.choose(outputs := sequence[:, 0], view, acting)
        action, log_prob = self.actions.checked(chosen, view.alive, type(self).__name__)
        log_prob = torch.zeros_like(outputs[..., 0]) if log_prob is None else log_prob
        return action, log_prob, after, outputs

    def check_outputs(self, outputs: Tensor, view: View) -> None:
        require_finite(self.spec, {self.output_name: outputs}, view)

    def state_dict(self) -> dict[str, Any]:
        recent = self.recent and leaves(self.recent)
        progress: dict[str, Any] = {"frozen": self.frozen, "recent": recent}
        progress["info_keys"] = list(self.info_in_rows)
        progress["rewards"] = dict(self.rewards.moments.state_dict())
        return self.acting_state(list(self.modules)) | progress | self.policy.more_state()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.load_acting_state(state)
        add_other_groups(
            state, len(leaves(empty_rows(self.spec).view)), leaves(self.peers.absent())
        )
        mask = len(self.spec.observation) + 1, sum(self.spec.choices.values())
        add_masks(state, self._setup.config.task.name, *mask)
        fit_info_columns(state, self.info_in_rows)
        self.frozen, recent = state["frozen"], state["recent"]
        copies = [x.to(self.device, copy=True) for x in recent or ()]
        self.recent = restructure(self._empty_rows(), copies) if recent else None
        self.rewards.moments.load_state_dict(state["rewards"])
        self.policy.load_more_state(state)

    def acting_state(self, modules: Sequence[str] | None = None) -> dict[str, Any]:
        """By default with all modules but the critics, since `choose` may use any."""
        modules = modules or [name for name in self.modules if name not in self.critics]
        return {
            "sharing": self.sharing,
            "modules": {name: self.modules[name].state_dict() for name in modules},
            "attributes": self.attributes.state_dict(),
            "updates": self.updates,
            "ids": self.inputs.ids,
        }

    def load_acting_state(self, state: dict[str, Any]) -> None:
        widen_critics(state, {x: self.modules[x].network.state_dict() for x in self.critics})
        self.sharing = state["sharing"]
        self.inputs.take_ids(state["ids"])
        for name, saved in state["modules"].items():
            self.modules[name].load_state_dict(saved)
        self.load_progress(state)

    def load_progress(self, state: dict[str, Any]) -> None:
        """Takes all of an acting state but the weights."""
        self.updates = state["updates"]
        self.attributes.load_state_dict(state["attributes"])

    def take_scales(self, state: dict[str, Any]) -> None:
        """Along with the critics of another run, the units that their values are in."""
        if self.experiment.normalize_rewards:
            self.rewards.moments.load_state_dict(state["rewards"])

    def _take_experiment(self, experiment: ExperimentConfig) -> None:
        """An algorithm always finds a number in `experiment.gamma`."""
        self._as_configured = experiment
        self.gamma = self._auto_gamma if experiment.gamma == "auto" else experiment.gamma
        self.experiment = experiment.model_copy(update={"gamma": self.gamma})

    def _empty_rows(self) -> Rows:
        rows = empty_rows(self.spec, self.info_in_rows)
        return rows._replace(view=rows.view._replace(others=self.peers.absent()))

    def _numbers(self) -> dict[str, float]:
        """Live settings that the losses read from `_tensors`, so a change keeps the captures."""
        return {}

    def _set_rates(self) -> None:
        self.rewards.shaping_weight.fill_(self.experiment.reward_shaping)
        for name in self.critics:
            self.modules[name].set_lr(self.experiment.critic_lr)

    def _add(
        self, name: str, network: ModuleT, blocks: Blocks, delayed: bool
    ) -> Trainable[ModuleT]:
        if not name.isidentifier() or name in self.modules or name == "policy":
            raise UsageError(f"A module needs a name of its own, in one word, unlike {name!r}.")
        self.modules[name] = Trainable(network.to(self.device), blocks, self.experiment, delayed)
        return self.modules[name]

    def _update(self, gather: Gather, phases: Sequence[Phase]) -> Readings:
        """Take a minibatch through the phases that are due. Returns what they noted."""
        self.safe_point()
        self.updates += 1
        readings: Readings = {}
        stepped: set[str] = set()
        for position, phase in enumerate(phases):
            if self.updates % phase.every == 0:
                objective = phase.objective(position, gather, self._counted, self.modules)
                if "policy" in objective.modules:
                    objective = objective._replace(
                        losses=[*objective.losses, *self.more_losses],
                        afterwards=self.policy.after_step,
                    )
                readings |= self.updater.step(objective)
                stepped.update(objective.modules)
        if self.experiment.soft_target_update:
            for name in stepped:
                self.modules[name].move_target(self.experiment.polyak_tau)
        elif self.updates % self.experiment.hard_target_update_frequency == 0:
            for module in self.modules.values():
                module.move_target(1.0)
        return readings

    def _counted(self, live: Tensor) -> Tensor:
        """What the loss terms are means over."""
        return live
