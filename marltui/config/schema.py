"""The whole config, typed. Default values are in `conf/`."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    SerializeAsAny,
    create_model,
    model_serializer,
    model_validator,
)

from marltui.config.limits import check_size
from marltui.config.schedule import ScheduleEntry
from marltui.config.sections.anneal import Anneal
from marltui.config.sections.declaration import AlgorithmConfig, Declaration
from marltui.config.sections.experiment import PER_GROUP, ExperimentConfig
from marltui.config.sections.models import ModelConfig
from marltui.config.sections.tasks import CustomTaskConfig, TaskConfig
from marltui.config.sections.values import (
    ClassCode,
    Count,
    Device,
    Fixed,
    ForkOnly,
    Integer,
    Natural,
    Positive,
    Section,
    When,
    is_code,
    locate_function,
)

MOST_ENVS_COMPILED_FOR_EVALUATION = 128
# An account, a partition or a run may be named by a number.
Word = Annotated[str, BeforeValidator(lambda x: str(x) if type(x) is int else x)]
Plays = Annotated[Word, AfterValidator(lambda x: locate_function(x) if is_code(x) else x)]
"""`random`, `past`, `file.py:function` or `RUN[@CHECKPOINT]`."""


class LauncherConfig(Section):
    name: Literal["local", "slurm"]
    max_parallel: Count | None
    stall_seconds: Positive
    group_writable: bool

    def as_local(self) -> "LauncherConfig":
        shared = self.model_dump(include=set(LauncherConfig.model_fields))
        return LauncherConfig.model_validate(shared | {"name": "local"})


class SlurmConfig(LauncherConfig):
    partition: Word | None
    account: Word | None
    qos: Word | None
    constraint: Word | None
    timeout_min: Count
    gpus_per_node: Natural | None
    cpus_per_task: Count | None
    mem_gb: Positive | None
    signal_delay_s: Count
    additional_parameters: dict[str, bool | int | float | str]
    setup: list[str]


LAUNCHERS: dict[str, type[LauncherConfig]] = {"local": LauncherConfig, "slurm": SlurmConfig}


class _GroupConfig(Section):
    """What one group does differently. It also takes the `PerGroup` keys of `experiment`."""

    algorithm: SerializeAsAny[AlgorithmConfig] | None = None
    model: Fixed[SerializeAsAny[ModelConfig] | None] = None
    critic_model: Fixed[SerializeAsAny[ModelConfig] | None] = None
    train_device: Device | None = None
    init_from: Fixed[Word | None] = None
    plays: ForkOnly[Plays | None] = None


if TYPE_CHECKING:
    GroupConfig = _GroupConfig
else:
    _per_group = {key: (x.rebuild_annotation() | None, None) for key, x in PER_GROUP.items()}
    GroupConfig = create_model("GroupConfig", __base__=_GroupConfig, **_per_group)


class CallbackConfig(Section):
    name: ClassCode
    kwargs: dict[str, Any] = {}

    @model_serializer
    def _as_typed(self) -> str | dict[str, Any]:
        return dict(self) if self.kwargs else self.name


@dataclass(frozen=True)
class Given:
    """The keys that the user gave. Configs with the same values are equal, whoever gave them."""

    keys: frozenset[str] | None = field(default=None, compare=False)


class Config(Section):
    seed: ForkOnly[Integer] = Field(ge=0, lt=2**63)
    task: Annotated[SerializeAsAny[TaskConfig], When.SET | When.FORK]
    """The learner refuses a live change that would alter the spaces."""
    algorithm: SerializeAsAny[AlgorithmConfig]
    model: Fixed[SerializeAsAny[ModelConfig]]
    critic_model: Fixed[SerializeAsAny[ModelConfig]]
    init_from: Fixed[Word | None] = None
    groups: dict[str, GroupConfig] = {}
    experiment: ExperimentConfig
    launcher: SerializeAsAny[LauncherConfig]
    callbacks: list[CallbackConfig] = []
    schedule: Fixed[list[ScheduleEntry]] = []
    anneal: Fixed[list[Anneal]] = []
    tuned: Fixed[bool | list[str]] = Field(default=[], description="true or false")
    """Composing replaces true with the overrides that it chose."""
    _given: Given = PrivateAttr(Given())

    def composed_from(self, keys: Iterable[str]) -> Self:
        config = self.model_copy()
        config._given = Given(frozenset(keys))
        return config

    def was_given(self, key: str) -> bool:
        """Also if a part of it was. Every key was, unless the config has just been composed."""
        keys = self._given.keys
        return keys is None or any(f"{each}.".startswith(f"{key}.") for each in keys)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        check_size(self.task.settings, self.n_envs, self.task.family.vectorised)
        if self.task.family.vectorised and self.most_envs_in_a_process < self.n_envs:
            raise ValueError(
                f"{self.task.name} steps all its envs at once, so experiment.envs_per_process "
                "can't part them."
            )
        for each in (self, *map(self.for_group, self.groups)):
            experiment, on_policy = each.experiment, each.algorithm.declaration.on_policy
            if on_policy and experiment.on_policy_minibatch_size > self.frames_asked_for:
                raise ValueError(
                    f"experiment.on_policy_minibatch_size={experiment.on_policy_minibatch_size} is "
                    f"above experiment.{self.policy_kind}_collected_frames_per_batch="
                    f"{self.frames_asked_for}. Lower the one or raise the other."
                )
            samples, kept = (
                experiment.off_policy_train_batch_size,
                experiment.off_policy_memory_size,
            )
            if not on_policy and samples > kept:
                raise ValueError(
                    f"experiment.off_policy_train_batch_size={samples} is above experiment."
                    f"off_policy_memory_size={kept}. Lower the one or raise the other."
                )
            if each.critic_model.name == "dico":
                raise ValueError("Only a policy can be dico, not a critic_model.")
        return self

    def for_group(self, name: str) -> Self:
        """With the group's own algorithm, models and settings in the run's places."""
        own = {key: value for key, value in self.groups.get(name, ()) if value is not None}
        own.pop("plays", None)
        settings = {key: own.pop(key) for key in (*PER_GROUP, "train_device") if key in own}
        return self.model_copy(update=own).with_experiment(**settings)

    def annealed(self, group: str, frames: int) -> dict[str, float]:
        """The group's numbers that are on a curve. Each curve starts where the one before is."""
        own, values = self.for_group(group), dict[str, float]()
        for curve in self.anneal:
            section, _, name = curve.key.partition(".")
            first = values.get(curve.key, getattr(getattr(own, section), name, None))
            if curve.group in (None, group) and isinstance(first, float):
                values[curve.key] = curve.value_at(frames, first)
        return values

    def in_iteration_from(self, group: str, frames: int) -> Self:
        """The group's config in the iteration that begins at this frame."""
        return self.for_group(group).with_values(self.annealed(group, frames))

    def in_iteration_up_to(self, group: str, frames: int) -> Self:
        """The same for one that ends there, whose evaluation and checkpoint still have it."""
        return self.in_iteration_from(group, max(frames - self.frames_per_iteration, 0))

    def with_values(self, values: Mapping[str, float]) -> Self:
        """By keys like `experiment.lr`, and unchecked."""
        config = self
        for key, value in values.items():
            section, _, name = key.partition(".")
            changed = getattr(config, section).model_copy(update={name: value})
            config = config.model_copy(update={section: changed})
        return config

    def with_experiment(self, **settings: Any) -> Self:
        return self.model_copy(update={"experiment": self.experiment.model_copy(update=settings)})

    def with_task(self, **settings: Any) -> Self:
        return self.model_copy(update={"task": self.task.model_copy(update=settings)})

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    @property
    def episode_settings(self) -> tuple[object, ...]:
        """Episodes that were saved under other values of these can't be continued."""
        return self.seed, self.n_envs, self.task.model_dump(exclude={"label"}), self.plays

    @property
    def plays(self) -> dict[str, str]:
        """By group, for those that are played for."""
        return {name: each.plays for name, each in self.groups.items() if each.plays}

    @property
    def other_runs(self) -> dict[str, str]:
        """By dotted key, each `RUN[@CHECKPOINT]` that it names."""
        named = {f"groups.{name}.init_from": each.init_from for name, each in self.groups.items()}
        for name, player in self.plays.items():
            if player not in ("random", "past") and not is_code(player):
                named[f"groups.{name}.plays"] = player
        return {key: x for key, x in ({"init_from": self.init_from} | named).items() if x}

    @property
    def algorithms(self) -> list[Declaration]:
        own = [each.algorithm for each in self.groups.values() if each.algorithm]
        return [each.declaration for each in (self.algorithm, *own)]

    @property
    def continuous_actions(self) -> bool:
        """What to ask of a task that has both kinds."""
        if not all(each.takes_discrete for each in self.algorithms):
            return True
        preferred = self.experiment.prefer_continuous_actions
        return preferred and all(each.takes_continuous for each in self.algorithms)

    @property
    def policy_kind(self) -> str:
        # All groups play in the same envs, so the run's own algorithm sets the batch.
        return "on_policy" if self.algorithm.declaration.on_policy else "off_policy"

    @property
    def compiles_env(self) -> bool:
        return self.uncompiled_because is None

    @property
    def uncompiled_because(self) -> str | None:
        experiment = self.experiment
        if not self.task.family.compiled_adapter:
            return "only VMAS scenarios can be"
        if not experiment.compile_env:
            return "experiment.compile_env is false"
        if experiment.collect_with_grad:
            return "experiment.collect_with_grad needs gradients, which a kernel lacks"
        return None

    @property
    def takes_any_n_envs(self) -> bool:
        """False also for the user's simulator with one env, which may be written for just one."""
        is_single = isinstance(self.task, CustomTaskConfig) and self.n_envs == 1
        return self.task.family.vectorised and not is_single

    @property
    def most_envs_in_a_process(self) -> int:
        return min(self.experiment.envs_per_process or self.n_envs, self.n_envs)

    def n_envs_to_play(self, n_episodes: int) -> int:
        """For an evaluation."""
        if self.task.family.compiles_each_size:
            return min(self.n_envs, MOST_ENVS_COMPILED_FOR_EVALUATION)
        return n_episodes if self.takes_any_n_envs else min(n_episodes, self.most_envs_in_a_process)

    @property
    def n_envs(self) -> int:
        return int(getattr(self.experiment, f"{self.policy_kind}_n_envs_per_worker"))

    @property
    def frames_asked_for(self) -> int:
        return int(getattr(self.experiment, f"{self.policy_kind}_collected_frames_per_batch"))

    @property
    def steps_per_iteration(self) -> int:
        return math.ceil(self.frames_asked_for / self.n_envs)

    @property
    def frames_per_iteration(self) -> int:
        return self.steps_per_iteration * self.n_envs

    def iterations_left(self, iteration: int, frames: int) -> int:
        limits = []
        if (iterations := self.experiment.max_n_iters) is not None:
            limits.append(iterations - iteration)
        if (most_frames := self.experiment.max_n_frames) is not None:
            limits.append(math.ceil((most_frames - frames) / self.frames_per_iteration))
        return max(min(limits), 0)


def shaping(config: Config) -> str:
    """Equal for configs that build the same. A seed, a rate or a coefficient changes no shape."""
    values = config.model_dump(mode="json", exclude={"seed", "schedule", "anneal", "tuned"})
    return json.dumps(_without_floats(values) | {"task": values["task"]})


def _without_floats(value: Any) -> Any:
    if isinstance(value, dict) and "declared" not in value:  # only a learner can check those
        return {key: _without_floats(x) for key, x in value.items() if not isinstance(x, float)}
    return value
