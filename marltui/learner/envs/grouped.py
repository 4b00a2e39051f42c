"""The one form in which the learner sees any environment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from marltui.config.tasks import TaskConfig
from marltui.errors import MarltuiError
from marltui.learner.envs.auditing import Auditing
from marltui.learner.envs.info import numbers_in
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.spec import AgentSpec, GroupMap, GroupSpec, Shapes, make_groups
from marltui.learner.tensors import Tensors


class View(NamedTuple):
    """What a group's agents have before them. Tensors are `[..., agents, ...]`."""

    observation: Tensors
    alive: Tensor
    """Where it is false, the agent's other entries are padding."""
    action_mask: Tensor
    """The allowed actions of each discrete head in turn. Of width 0 if the env never masks."""
    state: Tensors
    """The global state, with an agent dimension of 1."""


class Outcome(NamedTuple):
    """What one step did for a group. Tensors are `[envs, agents]`."""

    reward: Tensor
    terminated: Tensor
    """No reward is left to come. A time limit doesn't terminate: its value is bootstrapped."""
    view: View
    info: Tensors
    """The numbers in the agents' `info`, by key. NaN where an agent gave none."""


class Unattended(NamedTuple):
    """A step that was tried without the host reading any value, and the resets after it."""

    outcomes: dict[str, Outcome]
    over: Tensor
    views: dict[str, View]
    taken: Tensor
    """One flag. If it is false, the envs are as they were, and it takes `step` to go on."""


class Lineage(NamedTuple):
    """What a new env takes over from those that the run has had."""

    agents: GroupMap = {}
    """Each group's, in the order of the run's tensors."""
    masking: Sequence[str] = ()
    """The groups whose actions the env has been seen to mask."""
    transforms: Any = None
    """Their state, such as running statistics."""
    action_copies: int = 1
    """As in a checkpoint's `Steering`."""
    auditing: Auditing | None = None
    """None unless the envs are to be compiled. Those of `eval` and playback never are."""


@dataclass(frozen=True)
class EnvSettings:
    """Everything that an adapter is built from."""

    task: TaskConfig
    n_envs: int
    seed: int
    device: torch.device
    continuous: bool
    """Which kind of action to take from a task that has both."""
    with_state: bool = False
    with_grad: bool = False
    workers: int = 0
    """How many processes may step envs that aren't vectorised. With none, this one does."""
    training: bool = True
    lineage: Lineage = Lineage()  # noqa: RUF009
    announce: Callable[[str | None], None] = lambda activity: None
    """Hears of something slow that the adapter is doing, and with None that it is over."""


class GroupedEnv(ABC):
    """A batch of environments, whose agents are in groups."""

    groups: dict[str, GroupSpec]
    uncompiled_because: str | None = None
    """For an env that was to be compiled."""

    def __init__(self, settings: EnvSettings) -> None:
        self.n_envs, self.device, self.settings = settings.n_envs, settings.device, settings
        self.masking = set(settings.lineage.masking)
        self.notices: dict[str, str] = {}
        """What is odd about the env without stopping it, once for each subject."""

    def arrange(self, agents: Mapping[str, AgentSpec], default: GroupMap, state: Shapes) -> None:
        chosen, earlier = self.settings.task.group_map, self.settings.lineage.agents
        self.groups = make_groups(agents, chosen, default, state, earlier)
        self.notices |= {x: x for group in self.groups.values() for x in group.padding_notices}

    def learned(self) -> dict[str, Any]:
        """The part of its lineage that goes into a checkpoint's state."""
        return {"masking": sorted(self.masking)}

    def lineage(self) -> Lineage:
        return self.settings.lineage._replace(agents=self.agents, **self.learned())

    @property
    def agents(self) -> GroupMap:
        return {name: list(group.agents) for name, group in self.groups.items()}

    @abstractmethod
    def reset(self, which: Tensor) -> dict[str, View]:
        """Begin new episodes in the envs that the mask selects. Returns every env's view."""

    def reset_all(self) -> dict[str, View]:
        return self.reset(torch.ones(self.n_envs, dtype=torch.bool, device=self.device))

    @abstractmethod
    def step(self, actions: dict[str, Tensors]) -> tuple[dict[str, Outcome], Tensor]:
        """Returns each group's outcome, and a mask of the envs whose episode is over."""

    def unattended_kind(self) -> Hashable:
        """None if it can't step unattended now. Steps of one kind do the same operations."""
        return None

    def step_unattended(self, actions: dict[str, Tensors], only_if: Tensor) -> Unattended:
        raise NotImplementedError

    def follow(self, task: TaskConfig) -> None:
        """Where envs are built one by one: each takes these settings with its next episode."""
        raise NotImplementedError

    def settled(self) -> "GroupedEnv":
        """What takes its place from the next batch on."""
        return self

    def check_closely(self) -> None:  # noqa: B027
        """From now on, also make the checks that are too slow for training."""

    def render(self) -> Picture | None:
        """The first env as it looks now, drawn without a display. None if it has no look."""
        return None

    def state_dict(self) -> dict[str, Any] | None:
        """None for a simulator that can't be saved."""
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def begin_batch(self, n_steps: int, is_last: bool) -> None:  # noqa: B027
        """`is_last` is true if the run ends with it."""

    def end_batch(self) -> None:  # noqa: B027
        """Callbacks and checkpoints come next."""

    def detach(self) -> None:  # noqa: B027
        """Cut the autograd graph that a differentiable simulator has built up."""

    def close(self) -> None:  # noqa: B027
        """Let go of worker processes and the like."""


def stacked_observations(each: Sequence[Tensors], group: GroupSpec) -> Tensors:
    """From each agent's `[envs, ...]` entries to the group's, padded with zeros."""
    stacked = {}
    for name, shape in group.observation.items():
        given = [own.get(name) for own in each]
        if all(x is not None and x.shape[1:] == shape for x in given):
            stacked[name] = torch.stack([own[name] for own in each], 1)
            continue
        like = next(x for x in given if x is not None)
        stacked[name] = like.new_zeros(len(like), len(each), *shape)
        for place, (agent, x) in enumerate(zip(group.agents, given, strict=True)):
            declared = group.own[agent].observation.get(name)
            if (came := None if x is None else tuple(x.shape[1:])) != declared:
                raise MarltuiError(
                    f"{agent}'s {name} has shape {came}, and its spec says {declared}."
                )
            if x is not None:
                stacked[name][:, place][tuple(map(slice, x.shape))] = x
    return stacked


def one_reward(reward: Any, agent: str, n_envs: int) -> Tensor:
    if not isinstance(reward, Tensor) or reward.numel() != n_envs:
        came = f"has shape {list(reward.shape)}" if isinstance(reward, Tensor) else f"is {reward!r}"
        raise MarltuiError(
            f"{agent}'s reward {came}. It must be a tensor with one number for each of the "
            f"{n_envs} envs."
        )
    return reward.reshape(n_envs).float()


def stacked_infos(infos: Sequence[Any], n_envs: int) -> Tensors:
    """For `Outcome.info`, from each agent's `info` of tensors with the envs in front."""

    def read(value: Any) -> Tensor | None:
        is_number = isinstance(value, Tensor) and value.numel() == n_envs
        return value.detach().reshape(n_envs).float() if is_number else None

    each = [numbers_in(info, read) for info in infos]
    found = {key: x for numbers in each for key, x in numbers.items()}
    return {
        key: torch.stack([own[key] if key in own else x * torch.nan for own in each], 1)
        for key, x in found.items()
    }
