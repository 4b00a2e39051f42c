"""The `model` and `critic_model` sections."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny, model_validator

from marltui.config.sections import catalog
from marltui.config.sections.values import (
    ActivationClass,
    Code,
    Count,
    Fraction,
    Keywords,
    LayerClass,
    Live,
    Natural,
    NonNegative,
    NormClass,
    Positive,
    Section,
)

_PER_LAYER = Field(description="a number, or a list with one for each layer")


class ModelConfig(Section):
    name: str

    @property
    def stages(self) -> list["ModelConfig"]:
        return [self]


class MlpConfig(ModelConfig):
    num_cells: list[Count]
    layer_class: LayerClass
    activation_class: ActivationClass
    activation_kwargs: Keywords
    norm_class: NormClass | None
    norm_kwargs: Keywords


class WithMlpHead(ModelConfig):
    mlp_num_cells: list[Count]
    mlp_layer_class: LayerClass
    mlp_activation_class: ActivationClass
    mlp_activation_kwargs: Keywords
    mlp_norm_class: NormClass | None
    mlp_norm_kwargs: Keywords

    @property
    def head(self) -> MlpConfig:
        keys = {key.removeprefix("mlp_"): value for key, value in self if key.startswith("mlp_")}
        return MlpConfig(name="mlp", **keys)


class CnnConfig(WithMlpHead):
    scale_pixels: bool
    guard_encoder: bool
    cnn_num_cells: Annotated[list[Count], Field(min_length=1)]
    cnn_kernel_sizes: Annotated[Count | list[Count], _PER_LAYER]
    cnn_strides: Annotated[Count | list[Count], _PER_LAYER]
    cnn_paddings: Annotated[Natural | list[Natural], _PER_LAYER]
    cnn_activation_class: ActivationClass
    cnn_activation_kwargs: Keywords
    cnn_norm_class: NormClass | None
    cnn_norm_kwargs: Keywords

    @model_validator(mode="after")
    def _check_depth(self) -> Self:
        for key in ("cnn_kernel_sizes", "cnn_strides", "cnn_paddings"):
            value = getattr(self, key)
            if isinstance(value, list) and len(value) != len(self.cnn_num_cells):
                raise ValueError(f"{key} and cnn_num_cells differ in length.")
        return self


class RecurrentConfig(WithMlpHead):
    hidden_size: Count
    n_layers: Count
    bias: bool
    dropout: Fraction


class AttentionConfig(WithMlpHead):
    width: Annotated[Count, Field(ge=2)]
    n_heads: Count
    n_layers: Count

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % self.n_heads:
            raise ValueError("width has to be a multiple of n_heads.")
        return self


class GnnConfig(ModelConfig):
    topology: Literal["full", "empty", "from_pos"]
    self_loops: bool
    gnn_class: str
    gnn_kwargs: Keywords
    position_key: str | None
    pos_features: Natural | None
    velocity_key: str | None
    vel_features: Natural | None
    exclude_pos_from_node_features: bool | None
    edge_radius: Positive | None

    @model_validator(mode="after")
    def _check_topology(self) -> Self:
        if self.topology == "from_pos" and not (self.position_key and self.edge_radius):
            raise ValueError("topology=from_pos needs a position_key and an edge_radius.")
        return self


class DeepSetsConfig(ModelConfig):
    aggr: Literal["sum", "mean", "max", "min", "mul"]
    local_nn_num_cells: list[Count]
    local_nn_activation_class: ActivationClass
    out_features_local_nn: Count
    global_nn_num_cells: list[Count]
    global_nn_activation_class: ActivationClass


class CustomModelConfig(ModelConfig):
    module: Code
    kwargs: dict[str, Any]


class DicoConfig(ModelConfig):
    desired_snd: Live[float] = Field(ge=-1, description="-1, or 0 or more")
    tau: Annotated[Positive, Field(le=1)]
    range_lr: NonNegative
    num_cells: list[Count]
    activation_class: ActivationClass

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if -1 < self.desired_snd < 0:
            raise ValueError("desired_snd should be -1, or 0 or more.")
        return self

    @property
    def mlp(self) -> MlpConfig:
        values = {"num_cells": self.num_cells, "activation_class": self.activation_class}
        return MlpConfig.model_validate(catalog.read_option("model", "mlp") | values)


class SequenceConfig(ModelConfig):
    layers: dict[str, SerializeAsAny[ModelConfig]]
    intermediate_sizes: list[Count]

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        if not self.layers or set(self.layers) != {f"l{n + 1}" for n in range(len(self.layers))}:
            raise ValueError("choose its layers.l1, layers.l2 and so on, like layers.l1=cnn.")
        if any(isinstance(layer, SequenceConfig | DicoConfig) for layer in self.layers.values()):
            raise ValueError("a sequence can't hold another, nor dico.")
        if len(self.intermediate_sizes) != len(self.layers) - 1:
            raise ValueError(
                f"intermediate_sizes needs {len(self.layers) - 1} widths, one between each two "
                "layers."
            )
        return self

    @property
    def stages(self) -> list[ModelConfig]:
        return [self.layers[f"l{n + 1}"] for n in range(len(self.layers))]


MODELS: dict[str, type[ModelConfig]] = {
    "mlp": MlpConfig,
    "cnn": CnnConfig,
    "gru": RecurrentConfig,
    "lstm": RecurrentConfig,
    "attention": AttentionConfig,
    "gnn": GnnConfig,
    "deepsets": DeepSetsConfig,
    "custom": CustomModelConfig,
    "dico": DicoConfig,
    "sequence": SequenceConfig,
}
