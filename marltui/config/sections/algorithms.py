"""The built-in algorithms: each one's settings with their defaults, its traits, and its class.

They are declared here, without torch, so that viewers can read them too.
"""

from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from marltui.config.sections.values import (
    AutoOrBool,
    Count,
    Fixed,
    Fraction,
    Live,
    NonNegative,
    Positive,
    ScaleMapping,
    Section,
)

Distance = Literal["l1", "l2", "smooth_l1"]


class Settings(Section):
    """An algorithm's config keys."""

    @model_validator(mode="before")
    @classmethod
    def _take_lists_for_tuples(cls, values: dict[str, Any]) -> dict[str, Any]:
        tuples = {key for key, x in cls.model_fields.items() if isinstance(x.default, tuple)}
        return {k: tuple(x) if k in tuples and type(x) is list else x for k, x in values.items()}


class PpoSettings(Settings):
    share_param_critic: Live[bool] = True
    clip_epsilon: Live[Positive] = 0.2
    entropy_coef: Live[NonNegative] = 0.0
    critic_coef: NonNegative = 1.0
    loss_critic_type: Distance = "l2"
    lmbda: Fraction = 0.9  # of generalised advantage estimation
    normalize_advantage: bool = False  # for each agent, in each minibatch
    clip_value: Positive | None = None  # how far a value may move, on the critic's scale
    scale_mapping: Fixed[ScaleMapping] = "biased_softplus_1.0"  # from an output to a Gaussian's σ
    use_tanh_normal: Fixed[bool] = True  # squash continuous actions into their bounds


class MatSettings(PpoSettings):
    width: Fixed[Count] = Field(default=64, ge=2)  # of the embedding that `model` gives each agent
    n_blocks: Fixed[Count] = 1
    n_heads: Fixed[Count] = 1

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % self.n_heads:
            raise ValueError("width has to be a multiple of n_heads.")
        return self


class LagrangianSettings(PpoSettings):
    cost_key: Fixed[str] = "cost"  # in an agent's info
    cost_limit: Live[float] = 25.0  # on an agent's cost over an episode, as the group's mean
    # The multiplier sums up the excess over the limit at this rate, and adds the latest excess.
    multiplier_lr: Live[NonNegative] = 0.1
    multiplier_gain: Live[NonNegative] = 2.0


class DdpgSettings(Settings):
    share_param_critic: Live[bool] = True
    loss_function: Distance = "l2"
    delay_value: Fixed[bool] = True  # bootstrap from a target critic
    delay_actor: Fixed[bool] = False  # and with a target policy's action
    use_tanh_mapping: Fixed[bool] = True  # squash actions into their bounds; false clamps them
    own_q: bool = False  # a policy climbs only its own Q, with the others' actions from replay
    # These three are for discrete actions.
    gumbel_temperature: Live[Positive] = 1.0
    logit_penalty: Live[NonNegative] = 1e-3  # on the logits' squares; more keeps it exploring
    # The critic has an output for each choice, and not an input. auto: if its model allows that.
    q_by_choice: Fixed[AutoOrBool] = False


class Matd3Settings(DdpgSettings):
    delay_actor: Fixed[bool] = True
    own_q: bool = True
    policy_delay: Live[Count] = 2  # critic updates for each of the policy's
    target_noise: Live[NonNegative] = 0.2
    target_noise_clip: Live[NonNegative] = 0.5


class SacSettings(Settings):
    share_param_critic: Live[bool] = True
    num_qvalue_nets: Fixed[Count] = 2
    loss_function: Distance = "l2"
    delay_qvalue: Fixed[bool] = True  # bootstrap from target critics
    target_entropy: Live[Literal["auto"] | float] = Field("auto", description="auto, or a number")
    discrete_target_entropy_weight: NonNegative = 0.2  # auto's share of the greatest entropy
    alpha_init: Fixed[Positive] = 1.0
    alpha_lr: Live[NonNegative | None] = None  # null is experiment.lr
    min_alpha: Positive | None = None
    # auto: alpha_init where all actions are discrete, and else no bound
    max_alpha: Literal["auto"] | Positive | None = Field(
        None, description="auto, or a positive number"
    )
    fixed_alpha: bool = False
    scale_mapping: Fixed[ScaleMapping] = "biased_softplus_1.0"
    use_tanh_normal: Fixed[bool] = True

    @model_validator(mode="after")
    def _check_alpha(self) -> Self:
        if isinstance(self.max_alpha, float) and (self.min_alpha or 0) > self.max_alpha:
            raise ValueError("min_alpha is above max_alpha.")
        return self


class MasacSettings(SacSettings):
    coupled_discrete_values: Fixed[bool] = True  # false shows a critic the partners' choices


class ActingOnQ(Settings):
    # Explore by a softmax of the values, with ε as its temperature.
    boltzmann: AutoOrBool = False  # auto: in PQN, and where rewards are sparse
    loss_function: Literal["auto"] | Distance = "l2"  # auto: smooth_l1, unless rewards are sparse
    advantage_scale: Fixed[Positive] = 1.0  # on the network's outputs less their mean


class PqnSettings(ActingOnQ):
    lmbda: Fraction = 0.65  # of Q(λ)


class QSettings(ActingOnQ):
    delay_value: Fixed[bool] = True  # bootstrap from a target network
    double_q: bool = False  # the policy picks the next action, and the target network values it


class MixerSettings(QSettings):
    mixer_lr_scale: Positive = 1.0  # times lr, for the mixer


class QmixSettings(MixerSettings):
    mixing_embed_dim: Fixed[Count] = 32
    hypernet_embed_dim: Fixed[Count | None] = None  # the hypernetworks' hidden layer, if any


class QplexSettings(MixerSettings):
    double_q: bool = True
    hypernet_embed_dim: Fixed[Count] = 64
    n_heads: Fixed[Count] = 4  # of the advantages' weights


class Spec(NamedTuple):
    """A built-in algorithm. Its class takes the traits from here."""

    code: str
    """The class, as `module:Name` in `learner/algorithms`."""
    settings: type[Settings]
    on_policy: bool = False
    centralised: bool = False
    takes_continuous: bool = True
    takes_discrete: bool = True
    has_critic: bool = True
    """Whether it uses `critic_model`."""


ALGORITHMS = {
    "ippo": Spec("ppo:Ippo", PpoSettings, on_policy=True),
    "mappo": Spec("ppo:Mappo", PpoSettings, on_policy=True, centralised=True),
    "happo": Spec("happo:Happo", PpoSettings, on_policy=True, centralised=True),
    "mappo_lagrangian": Spec(
        "lagrangian:MappoLagrangian", LagrangianSettings, on_policy=True, centralised=True
    ),
    "mat": Spec("mat:Mat", MatSettings, on_policy=True, has_critic=False),
    "iddpg": Spec("ddpg:Iddpg", DdpgSettings),
    "maddpg": Spec("ddpg:Maddpg", DdpgSettings, centralised=True),
    "matd3": Spec("matd3:Matd3", Matd3Settings, centralised=True),
    "isac": Spec("sac:Isac", SacSettings),
    "masac": Spec("sac:Masac", MasacSettings, centralised=True),
    "iql": Spec("iql:Iql", QSettings, takes_continuous=False, has_critic=False),
    "vdn": Spec("vdn:Vdn", QSettings, takes_continuous=False, has_critic=False),
    "pqn": Spec("pqn:Pqn", PqnSettings, on_policy=True, takes_continuous=False, has_critic=False),
    "qmix": Spec(
        "qmix:Qmix", QmixSettings, centralised=True, takes_continuous=False, has_critic=False
    ),
    "qplex": Spec(
        "qplex:Qplex", QplexSettings, centralised=True, takes_continuous=False, has_critic=False
    ),
}
