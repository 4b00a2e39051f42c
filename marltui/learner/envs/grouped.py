"""The one form in which the learner sees any environment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from marltui.config.sections.tasks import TaskConfig
from marltui.errors import MarltuiError, UsageError
from marltui.learner.envs.auditing import Auditing
from marltui.learner.envs.codec import Codec
from marltui.learner.envs.info import numbers_in
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.spec import AgentSpec, GroupMap, GroupSpec, Shapes, make_groups
from marltui.learner.tensors import Tensors, either, take


class Other(NamedTuple):
    """Another group at the same step. All but the first two have width 0 unless they are needed."""

    observation: Tensors
    alive: Tensor
    action_mask: Tensor
    rnn_state: Tensor
    action: Tensor
    """Encoded."""
    instead: Tensor
    """The action that a target values in the place of the one that was taken."""


class View(NamedTuple):
    """What a group's agents can see at one step. Tensors are `[..., agents, ...]`."""

    observation: Tensors
    alive: Tensor
    """Where this flag is false, the agent's other entries are padding."""
    action_mask: Tensor
    """The allowed actions of each discrete head in turn. The width is 0 if the env never masks."""
    state: Tensors
    """The global state, with an agent dimension of 1."""
    others: dict[str, Other] = {}
    """By group, and only while a centralised critic learns."""


class Outcome(NamedTuple):
    """What one step did for a group. Tensors are `[envs, agents]`."""

    reward: Tensor
    terminated: Tensor
    """No reward is left to come. A time limit doesn't terminate: its value is bootstrapped."""
    view: View
    info: Tensors
    """The numbers in the agents' `info`, by key. NaN where an agent gave none."""


class Stretch(NamedTuple):
    """Steps that need no host."""

    kind: Hashable
    """Steps of a kind are the same operations."""
    n_steps: int


class OnDeviceStep(NamedTuple):
    """A step that was tried without the host reading any value, and the resets after it."""

    outcomes: dict[str, Outcome]
    over: Tensor
    views: dict[str, View]
    taken: Tensor
    """If this one flag is false, the envs are as they were, and only `step` can go on."""


class EnvCarryOver(NamedTuple):
    """What a new env takes over from the run's earlier envs."""

    agents: GroupMap = {}
    """Each group's agents, in the order of the run's tensors."""
    masking: Sequence[str] = ()
    """The groups whose actions the env has been seen to mask."""
    flags: dict[str, dict[str, bool]] = {}
    """By group, the flags that `info` has had, and whether each has only ever been true."""
    transforms: Any = None
    """The state of a TorchRL env's transforms, such as running statistics."""
    action_copies: int = 1
    """The field of the same name in a checkpoint's `Steering`."""
    auditing: Auditing | None = None
    """None unless the envs are to be compiled, which they never are for `eval` and playback."""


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
    envs_per_process: float = float("inf")
    training: bool = True
    carry_over: EnvCarryOver = EnvCarryOver()  # noqa: RUF009
    announce: Callable[[str | None], None] = lambda activity: None
    """The adapter calls this with the name of a slow activity, and with None when that is over."""


class GroupedEnv(ABC):
    """A batch of environments, whose agents are in groups."""

    groups: dict[str, GroupSpec]
    uncompiled_because: str | None = None
    """Why an env that was to be compiled isn't."""

    def __init__(self, settings: EnvSettings) -> None:
        self.n_envs, self.device, self.settings = settings.n_envs, settings.device, settings
        self.masking = set(settings.carry_over.masking)
        self.flags = deepcopy(settings.carry_over.flags)
        self.common_flags: set[str] = set()
        """The flags in `info` that belong to no agent."""
        self.notices: dict[str, str] = {}
        """What is odd about the env without stopping it, once for each subject."""

    def arrange(self, agents: Mapping[str, AgentSpec], default: GroupMap, state: Shapes) -> None:
        chosen, earlier = self.settings.task.group_map, self.settings.carry_over.agents
        self.groups = make_groups(agents, chosen, default, state, earlier)
        self.notices |= {x: x for group in self.groups.values() for x in group.padding_notices}

    def learned(self) -> dict[str, Any]:
        """Returns the part of the `EnvCarryOver` that goes into a checkpoint's state."""
        return {"masking": sorted(self.masking), "flags": deepcopy(self.flags)}

    def carry_over(self) -> EnvCarryOver:
        return self.settings.carry_over._replace(agents=self.agents, **self.learned())

    @property
    def agents(self) -> GroupMap:
        return {name: list(group.agents) for name, group in self.groups.items()}

    @property
    def gpu_bytes(self) -> int:
        """What the envs hold outside torch's allocator, if they are on a GPU."""
        return 0

    @abstractmethod
    def reset(self, which: Tensor) -> dict[str, View]:
        """Begin new episodes in the envs that the mask selects. Returns every env's view."""

    def reset_all(self) -> dict[str, View]:
        return self.reset(torch.ones(self.n_envs, dtype=torch.bool, device=self.device))

    @abstractmethod
    def step(self, actions: dict[str, Tensors]) -> tuple[dict[str, Outcome], Tensor]:
        """Returns each group's outcome, and a mask of the envs whose episode is over."""

    def codec(self) -> Codec:
        """Returns the translator for a player in an env like this one, which the user steps."""
        raise NotImplementedError

    def begin_stretch(self, n_steps: int) -> Stretch | None:
        """Of up to so many calls of `step_on_device`. None if the next step needs the host."""
        return None

    def step_on_device(self, actions: dict[str, Tensors], only_if: Tensor) -> OnDeviceStep:
        raise NotImplementedError

    def end_stretch(self) -> int:
        """Waits for the device, and returns how many steps were taken."""
        raise NotImplementedError

    def follow(self, task: TaskConfig) -> None:
        """Give each env these settings from its next episode on, if envs are built one by one."""
        raise NotImplementedError

    def settled(self) -> "GroupedEnv":
        """Returns the env that takes this one's place from the next batch on."""
        return self

    def check_closely(self) -> None:  # noqa: B027
        """From now on, also make the checks that are too slow for training."""

    def departure_from_library(self, play: Any, drawing: Any, n_steps: int) -> str | None:
        """How this one env differs from its library's own rollout, if it does. It is used up.

        `play` steps it at random, and `drawing` seeds the global generators as `play` does.
        """
        raise NotImplementedError

    def poses(self) -> dict[str, Tensors]:
        """By group, its agents' `position` and `velocity`, if the simulator has those."""
        return {}

    def render(self) -> Picture | None:
        """Draws the first env without a display. Returns None if the env can't be drawn."""
        return None

    def state_dict(self) -> dict[str, Any] | None:
        """Returns None for a simulator that can't be saved."""
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def begin_batch(self, n_steps: int, is_last: bool) -> None:  # noqa: B027
        """`is_last` is true if the run ends with this batch."""

    def end_batch(self) -> None:  # noqa: B027
        """A checkpoint may come next."""

    def hand_back(self) -> None:  # noqa: B027
        """The user's code comes next, which may change what the simulator does."""

    def detach(self) -> None:  # noqa: B027
        """Cut the autograd graph that a differentiable simulator has built up."""

    def close(self) -> None:  # noqa: B027
        """Let go of worker processes and the like."""


def stacked_observations(each: Sequence[Tensors], group: GroupSpec) -> Tensors:
    """Joins each agent's `[envs, ...]` entries into the group's, padded with zeros."""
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


def stacked_masks(each: Sequence[Tensor | None], group: GroupSpec, alive: Tensor) -> Tensor:
    """Joins each agent's flags for its own options. An agent without any may take them all."""
    mask = alive.new_ones(*alive.shape, sum(group.choices.values()))
    for place, (agent, flags) in enumerate(zip(group.agents, each, strict=True)):
        if flags is not None and (own := group.own_choices(agent)):
            if flags.shape[-1] != len(own):
                raise UsageError(
                    f"{agent}'s action_mask has {flags.shape[-1]} flags, and its spec has "
                    f"{len(own)} actions."
                )
            mask[:, place, own] = flags
    return mask


def held_to_last_move(mask: Tensor, waiting: Tensor, last: Tensors, group: GroupSpec) -> Tensor:
    """Returns the mask in which an agent that is waiting can only repeat its last choices."""
    if not group.choices:
        return mask
    only = torch.cat([one_hot(last[head], size) for head, size in group.choices.items()], -1)
    return either(waiting, only.bool(), mask)


def heads_by_agent(
    actions: Mapping[str, Tensors], groups: Mapping[str, GroupSpec]
) -> dict[str, Tensors]:
    return {
        agent: take(actions[name], (slice(None), place))
        for name, group in groups.items()
        for place, agent in enumerate(group.agents)
    }


def one_reward(reward: Any, agent: str, n_envs: int) -> Tensor:
    if not isinstance(reward, Tensor) or reward.numel() != n_envs:
        came = f"has shape {list(reward.shape)}" if isinstance(reward, Tensor) else f"is {reward!r}"
        raise MarltuiError(
            f"{agent}'s reward {came}. It must be a tensor with one number for each of the "
            f"{n_envs} envs."
        )
    return reward.reshape(n_envs).float()


def stacked_infos(infos: Sequence[Any], n_envs: int) -> Tensors:
    """Makes `Outcome.info` from each agent's `info`, whose tensors have the envs in front."""

    def read(value: Any) -> Tensor | None:
        is_number = isinstance(value, Tensor) and value.numel() == n_envs
        return value.detach().reshape(n_envs).float() if is_number else None

    each = [numbers_in(info, read) for info in infos]
    found = {key: x for numbers in each for key, x in numbers.items()}
    return {
        key: torch.stack([own[key] if key in own else x * torch.nan for own in each], 1)
        for key, x in found.items()
    }
