"""The whole config, typed. Default values are in `conf/`."""

import json
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializeAsAny,
    model_serializer,
    model_validator,
)

from marltui.config.anneal import Anneal
from marltui.config.declaration import AlgorithmConfig, Declaration
from marltui.config.experiment import ExperimentConfig
from marltui.config.limits import check_size
from marltui.config.live import PER_GROUP
from marltui.config.models import ModelConfig
from marltui.config.schedule import ScheduleEntry
from marltui.config.tasks import CustomTaskConfig, TaskConfig
from marltui.config.values import (
    ClassCode,
    Count,
    Device,
    Integer,
    Natural,
    NonNegative,
    Positive,
    Section,
    is_code,
    locate_function,
)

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


class GroupConfig(Section):
    """What one group does differently."""

    algorithm: SerializeAsAny[AlgorithmConfig] | None = None
    model: SerializeAsAny[ModelConfig] | None = None
    critic_model: SerializeAsAny[ModelConfig] | None = None
    lr: NonNegative | None = None
    critic_lr: NonNegative | None = None
    clip_grad_norm: bool | None = None
    clip_grad_val: Positive | None = None
    exploration_eps_init: NonNegative | None = None
    exploration_eps_end: NonNegative | None = None
    exploration_anneal_frames: Count | None = None
    train_device: Device | None = None
    init_from: Word | None = None
    plays: Plays | None = None


class CallbackConfig(Section):
    name: ClassCode
    kwargs: dict[str, Any] = {}

    @model_serializer
    def _as_typed(self) -> str | dict[str, Any]:
        return dict(self) if self.kwargs else self.name


class Config(Section):
    seed: Annotated[Integer, Field(ge=0, lt=2**63)]
    task: SerializeAsAny[TaskConfig]
    algorithm: SerializeAsAny[AlgorithmConfig]
    model: SerializeAsAny[ModelConfig]
    critic_model: SerializeAsAny[ModelConfig]
    init_from: Word | None = None
    groups: dict[str, GroupConfig] = {}
    experiment: ExperimentConfig
    launcher: SerializeAsAny[LauncherConfig]
    callbacks: list[CallbackConfig] = []
    schedule: list[ScheduleEntry] = []
    anneal: list[Anneal] = []
    tuned: Annotated[bool | list[str], Field(description="true or false")] = []
    """Composing replaces true with the overrides that it chose."""

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        size = self.experiment.on_policy_minibatch_size
        if size > self.frames_asked_for and any(each.on_policy for each in self.algorithms):
            raise ValueError(
                f"experiment.on_policy_minibatch_size={size} is above experiment."
                f"{self.policy_kind}_collected_frames_per_batch={self.frames_asked_for}. Lower "
                "the one or raise the other."
            )
        samples, kept = (
            self.experiment.off_policy_train_batch_size,
            self.experiment.off_policy_memory_size,
        )
        if samples > kept and not all(each.on_policy for each in self.algorithms):
            raise ValueError(
                f"experiment.off_policy_train_batch_size={samples} is above experiment."
                f"off_policy_memory_size={kept}. Lower the one or raise the other."
            )
        check_size(self.task.arguments, self.n_envs, self.task.family.vectorised)
        for each in (self, *map(self.for_group, self.groups)):
            if each.critic_model.name == "dico":
                raise ValueError("Only a policy can be dico, not a critic_model.")
        return self

    def for_group(self, name: str) -> Self:
        """With the group's own algorithm, models and learning rate in the run's places."""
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
        preferred = self.experiment.prefer_continuous_actions or any(
            getattr(each, "prefer_continuous", False)
            for each in (self.algorithm, *(own.algorithm for own in self.groups.values()))
        )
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
        if experiment.compile_env == "auto" and experiment.sampling_device.startswith("cuda"):
            return "on a GPU that takes experiment.compile_env=true"
        return None

    @property
    def takes_any_n_envs(self) -> bool:
        """False also for the user's simulator with one env, which may be written for just one."""
        is_single = isinstance(self.task, CustomTaskConfig) and self.n_envs == 1
        return self.task.family.vectorised and not is_single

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
