"""The `experiment` section. Its default values are in `conf/experiment/`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from marltui.config.sharing import SharingSetting
from marltui.config.values import (
    BufferDevice,
    Count,
    Device,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Section,
)

ScoreMode = Literal["max", "min"]
MOST_STACKED_FRAMES, MOST_STEPS_SAMPLED, MOST_IN_A_POOL = 64, 1000, 1000


class ExperimentConfig(Section):
    sampling_device: Device
    train_device: Device
    buffer_device: BufferDevice
    precision: Literal["auto", "fp32", "bf16"]
    kernels: Literal["auto", "plain", "blas", "onednn"]
    capture: Annotated[Literal["auto"] | bool, Field(description="auto, true or false")]
    compile_env: Annotated[Literal["auto"] | bool, Field(description="auto, true or false")]
    threads: Annotated[Literal["auto"] | Count, Field(description="auto, or a number from 1 up")]

    share_policy_params: Annotated[
        bool | Literal["auto"] | dict[str, SharingSetting],
        Field(description="true, false, auto, or a mapping from group to those or [[a,b],[c]]"),
    ]
    distill_steps: Count
    prefer_continuous_actions: bool
    pool_size: Annotated[Count, Field(le=MOST_IN_A_POOL)]
    pool_interval: Count

    observe_agent_id: bool
    observe_last_action: bool
    frame_stack: Annotated[Count, Field(le=MOST_STACKED_FRAMES)]
    normalize_observations: bool
    team_reward: bool
    normalize_rewards: bool
    orthogonal_init: bool
    per_agent_values: bool

    gamma: Fraction
    lr: NonNegative
    critic_lr: NonNegative | None
    adam_eps: Positive
    adam_extra_kwargs: dict[str, Any]
    clip_grad_norm: bool
    clip_grad_val: Positive | None

    max_n_iters: Count | None
    max_n_frames: Count | None

    collect_with_grad: bool
    parallel_collection: Annotated[Literal["auto"] | bool, Field(description="auto, true or false")]

    on_policy_collected_frames_per_batch: Count
    on_policy_n_envs_per_worker: Count
    on_policy_n_minibatch_iters: Count
    on_policy_minibatch_size: Count
    on_policy_output_init_scale: Positive
    on_policy_scale_values: bool

    off_policy_collected_frames_per_batch: Count
    off_policy_n_envs_per_worker: Count
    off_policy_n_optimizer_steps: Count
    off_policy_train_batch_size: Count
    off_policy_actor_lr_scale: Positive
    off_policy_n_steps: Annotated[Count, Field(le=MOST_STEPS_SAMPLED)]
    off_policy_lambda: Fraction
    off_policy_sequence_length: Count
    off_policy_burn_in: Annotated[Natural, Field(le=MOST_STEPS_SAMPLED)]
    off_policy_replayed_history: bool
    off_policy_memory_size: Count
    off_policy_init_random_frames: Natural
    off_policy_use_prioritized_replay_buffer: bool
    off_policy_prb_alpha: NonNegative
    off_policy_prb_beta: NonNegative
    soft_target_update: bool
    polyak_tau: Fraction
    hard_target_update_frequency: Count
    exploration_eps_init: NonNegative
    exploration_eps_end: NonNegative
    exploration_anneal_frames: Count | None

    score: Annotated[str, Field(min_length=1)] | None
    score_mode: ScoreMode

    evaluation: bool
    evaluation_interval: Count
    evaluation_episodes: Count
    evaluation_deterministic_actions: bool
    evaluation_static: bool
    render: bool

    loggers: list[Literal["csv", "tensorboard", "wandb", "mlflow"]]
    project_name: str
    wandb_extra_kwargs: dict[str, Any]
    create_json: bool
    save_folder: str | None

    checkpoint_interval: Natural
    checkpoint_seconds: NonNegative
    checkpoint_at_end: bool
    keep_checkpoints_num: Count | None
    keep_undo_num: Count | None
    exclude_buffer_from_checkpoint: bool
    restore_file: str | None
    restore_map_location: str | dict[str, str] | None

    @field_validator("restore_file", "restore_map_location")
    @classmethod
    def _refuse_pickles(cls, value: object) -> None:
        if value is not None:
            raise ValueError("is for a pickle, which marltui never loads. Use `marltui resume`.")

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.max_n_iters is None and self.max_n_frames is None:
            raise ValueError("Set experiment.max_n_iters or experiment.max_n_frames.")
        if (self.score or "").startswith("eval_") and not self.evaluation:
            raise ValueError(f"score={self.score} is never measured, since evaluation is off.")
        if self.score is None and self.score_mode == "min":
            raise ValueError("score_mode=min needs a score to apply to.")
        return self
