"""The whole config, typed. Default values are in `conf/`."""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, SerializeAsAny, create_model, field_validator

from marltui.config import catalog
from marltui.config.experiment import ExperimentConfig
from marltui.config.values import (
    ActivationClass,
    Count,
    Fraction,
    Integer,
    LayerClass,
    Natural,
    NonNegative,
    NormClass,
    Positive,
    ScaleMapping,
    Section,
)


class PpoConfig(Section):
    name: Literal["ippo", "mappo"]
    share_param_critic: bool
    clip_epsilon: Positive
    entropy_coef: NonNegative
    critic_coef: NonNegative
    loss_critic_type: Literal["l1", "l2", "smooth_l1"]
    lmbda: Fraction
    scale_mapping: ScaleMapping
    use_tanh_normal: bool
    minibatch_advantage: bool

    @property
    def centralised(self) -> bool:
        return self.name == "mappo"


class MlpConfig(Section):
    name: Literal["mlp"]
    num_cells: list[Count]
    layer_class: LayerClass
    activation_class: ActivationClass
    activation_kwargs: dict[str, Any] | None
    norm_class: NormClass | None
    norm_kwargs: dict[str, Any] | None
    num_feature_dims: Count


class LauncherConfig(Section):
    name: Literal["local"]
    max_parallel: Count | None


class TaskConfig(Section):
    """What every task has. `task_schema` adds the keys of one task."""

    name: str
    max_steps: Count
    group_map: dict[str, list[str]] | None = None
    kwargs: dict[str, Any] = {}

    @field_validator("group_map")
    @classmethod
    def _check_names(cls, groups: dict[str, list[str]] | None) -> dict[str, list[str]] | None:
        # Group names become parts of metric keys.
        if not all(name.replace("-", "_").isidentifier() for name in groups or {}):
            raise ValueError("needs group names made of letters, digits, _ and -, a letter first.")
        return groups

    @property
    def simulator_arguments(self) -> dict[str, Any]:
        return self.model_dump(exclude=set(TaskConfig.model_fields)) | self.kwargs


@cache
def task_schema(name: str) -> type[TaskConfig]:
    """A task takes the keys in its file, each with the type of the value there."""
    fields: dict[str, Any] = {
        key: (Natural if type(default) is int else type(default), default)
        for key, default in catalog.read_option("task", name).items()
        if key not in TaskConfig.model_fields
    }
    return create_model("TaskConfig", __base__=TaskConfig, **fields)


class Config(Section):
    seed: Annotated[Integer, Field(ge=0, lt=2**63)]
    task: SerializeAsAny[TaskConfig]
    algorithm: PpoConfig
    model: MlpConfig
    critic_model: MlpConfig
    experiment: ExperimentConfig
    launcher: LauncherConfig
