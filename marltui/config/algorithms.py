"""The `algorithm` section: the built-in algorithms' settings, and the table that names them."""

from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

from pydantic import Field, model_validator

from marltui.config.values import Count, Fraction, NonNegative, Positive, ScaleMapping, Section

T = TypeVar("T")
Live = Annotated[T, "live"]
"""A setting that can change while the run trains. An unmarked one can on a resume or in a fork."""
Fixed = Annotated[T, "fixed"]
"""A setting that gave the weights their shapes or meanings, and so can never change."""

Distance = Literal["l1", "l2", "smooth_l1"]


class Settings(Section):
    """An algorithm's config keys."""

    @model_validator(mode="before")
    @classmethod
    def _take_lists_for_tuples(cls, values: dict[str, Any]) -> dict[str, Any]:
        tuples = {key for key, x in cls.model_fields.items() if isinstance(x.default, tuple)}
        return {k: tuple(x) if k in tuples and type(x) is list else x for k, x in values.items()}

    @classmethod
    def marked(cls, mark: Literal["live", "fixed"]) -> list[str]:
        return [key for key, field in cls.model_fields.items() if mark in field.metadata]


class PpoSettings(Settings):
    share_param_critic: Live[bool]
    clip_epsilon: Live[Positive]
    entropy_coef: Live[NonNegative]
    critic_coef: NonNegative
    loss_critic_type: Distance
    lmbda: Fraction
    normalize_advantage: bool
    clip_value: Positive | None
    preserve_values: bool
    scale_mapping: Fixed[ScaleMapping]
    use_tanh_normal: Fixed[bool]
    minibatch_advantage: bool


class DdpgSettings(Settings):
    share_param_critic: Live[bool]
    loss_function: Distance
    delay_value: Fixed[bool]
    delay_actor: Fixed[bool]
    use_tanh_mapping: Fixed[bool]
    own_q: bool
    relative_noise: bool
    prefer_continuous: Fixed[bool]
    gumbel_temperature: Live[Positive]
    logit_penalty: Live[NonNegative]
    q_by_choice: Fixed[bool]


class SacSettings(Settings):
    share_param_critic: Live[bool]
    num_qvalue_nets: Fixed[Count]
    loss_function: Distance
    delay_qvalue: Fixed[bool]
    target_entropy: Live[Literal["auto"] | float] = Field(description="auto, or a number")
    discrete_target_entropy_weight: NonNegative
    relative_target_entropy: bool
    alpha_init: Fixed[Positive]
    alpha_lr: Live[NonNegative | None]
    min_alpha: Positive | None
    max_alpha: Positive | None
    fixed_alpha: bool
    scale_mapping: Fixed[ScaleMapping]
    use_tanh_normal: Fixed[bool]

    @model_validator(mode="after")
    def _check_alpha(self) -> Self:
        if self.min_alpha and self.max_alpha and self.min_alpha > self.max_alpha:
            raise ValueError("min_alpha is above max_alpha.")
        return self


class MasacSettings(SacSettings):
    coupled_discrete_values: Fixed[bool]


class QSettings(Settings):
    delay_value: Fixed[bool]
    double_q: bool
    boltzmann: bool
    loss_function: Distance


class QmixSettings(QSettings):
    mixing_embed_dim: Fixed[Count]
    hypernet_embed_dim: Fixed[Count | None]


class BuiltIn(NamedTuple):
    """A copy of what its class declares, so that a viewer needn't import torch to know it.

    Its YAML file may have keys that `settings` lacks. The learner checks those, and `live` and
    `fixed` have their marks.
    """

    code: str
    """Under `marltui.algorithms`."""
    settings: type[Settings]
    on_policy: bool = False
    centralised: bool = False
    takes_continuous: bool = True
    takes_discrete: bool = True
    live: tuple[str, ...] = ()
    fixed: tuple[str, ...] = ()


ALGORITHMS = {
    "ippo": BuiltIn(":Ippo", PpoSettings, on_policy=True),
    "mappo": BuiltIn(":Mappo", PpoSettings, on_policy=True, centralised=True),
    "happo": BuiltIn(".happo:Happo", PpoSettings, on_policy=True, centralised=True),
    "mat": BuiltIn(".mat:Mat", PpoSettings, on_policy=True, fixed=("width", "n_blocks", "n_heads")),
    "iddpg": BuiltIn(":Iddpg", DdpgSettings),
    "maddpg": BuiltIn(":Maddpg", DdpgSettings, centralised=True),
    "matd3": BuiltIn(
        ".matd3:Matd3",
        DdpgSettings,
        centralised=True,
        live=("policy_delay", "target_noise", "target_noise_clip"),
    ),
    "isac": BuiltIn(":Isac", SacSettings),
    "masac": BuiltIn(":Masac", MasacSettings, centralised=True),
    "iql": BuiltIn(":Iql", QSettings, takes_continuous=False),
    "vdn": BuiltIn(":Vdn", QSettings, takes_continuous=False),
    "qmix": BuiltIn(":Qmix", QmixSettings, takes_continuous=False, centralised=True),
    "qplex": BuiltIn(
        ".qplex:Qplex",
        QSettings,
        takes_continuous=False,
        centralised=True,
        fixed=("hypernet_embed_dim", "n_heads"),
    ),
}
