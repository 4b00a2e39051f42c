"""The `algorithm` section: four families, in which centralised or independent is a setting."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from marltui.config.values import Count, Fraction, NonNegative, Positive, ScaleMapping, Section

Distance = Literal["l1", "l2", "smooth_l1"]


class AlgorithmConfig(Section):
    name: str
    on_policy: ClassVar[bool] = False
    takes_continuous: ClassVar[bool] = True
    takes_discrete: ClassVar[bool] = True

    @property
    def centralised(self) -> bool:
        """Whether training looks at the whole group, or at the env's global state."""
        return self.name in ("mappo", "maddpg", "masac", "qmix")


class PpoConfig(AlgorithmConfig):
    on_policy = True

    share_param_critic: bool
    clip_epsilon: Positive
    entropy_coef: NonNegative
    critic_coef: NonNegative
    loss_critic_type: Distance
    lmbda: Fraction
    normalize_advantage: bool
    scale_mapping: ScaleMapping
    use_tanh_normal: bool
    minibatch_advantage: bool


class DdpgConfig(AlgorithmConfig):
    takes_discrete = False

    share_param_critic: bool
    loss_function: Distance
    delay_value: bool
    use_tanh_mapping: bool


class SacConfig(AlgorithmConfig):
    share_param_critic: bool
    num_qvalue_nets: Count
    loss_function: Distance
    delay_qvalue: bool
    target_entropy: Annotated[Literal["auto"] | float, Field(description="auto, or a number")]
    discrete_target_entropy_weight: NonNegative
    alpha_init: Positive
    min_alpha: Positive | None
    max_alpha: Positive | None
    fixed_alpha: bool
    scale_mapping: ScaleMapping
    use_tanh_normal: bool

    @model_validator(mode="after")
    def _check_alpha(self) -> Self:
        if self.min_alpha and self.max_alpha and self.min_alpha > self.max_alpha:
            raise ValueError("min_alpha is above max_alpha.")
        return self


class MasacConfig(SacConfig):
    coupled_discrete_values: bool


class QLearningConfig(AlgorithmConfig):
    takes_continuous = False

    delay_value: bool
    loss_function: Distance


class QmixConfig(QLearningConfig):
    mixing_embed_dim: Count


ALGORITHMS: dict[str, type[AlgorithmConfig]] = {
    "ippo": PpoConfig,
    "mappo": PpoConfig,
    "iddpg": DdpgConfig,
    "maddpg": DdpgConfig,
    "isac": SacConfig,
    "masac": MasacConfig,
    "iql": QLearningConfig,
    "vdn": QLearningConfig,
    "qmix": QmixConfig,
}
