"""The `experiment` section. Its default values are in `conf/experiment/`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from marltui.config.sections.sharing import SharingSetting
from marltui.config.sections.values import (
    AutoOrBool,
    BufferDevice,
    Count,
    Device,
    Fixed,
    ForkOnly,
    Fraction,
    Live,
    Natural,
    NonNegative,
    Positive,
    Section,
    T,
)

ScoreMode = Literal["max", "min"]
MOST_STACKED_FRAMES, MOST_STEPS_SAMPLED, MOST_IN_A_POOL = 64, 1000, 1000
PerGroup = Annotated[T, "per group"]
"""A setting that a group can have its own value of, as `groups.NAME.KEY`."""


class ExperimentConfig(Section):
    sampling_device: Device
    train_device: Device
    buffer_device: BufferDevice
    precision: Literal["auto", "fp32", "bf16"]
    kernels: Literal["auto", "plain", "blas", "onednn"]
    capture: AutoOrBool
    compile_env: AutoOrBool
    threads: Annotated[Literal["auto"] | Count, Field(description="auto, or a number from 1 up")]

    share_policy_params: ForkOnly[bool | Literal["auto"] | dict[str, SharingSetting]] = Field(
        description="true, false, auto, or a mapping from group to those or [[a,b],[c]]"
    )
    distill_steps: Live[Count]
    prefer_continuous_actions: Fixed[bool]
    pool_size: Live[Annotated[Count, Field(le=MOST_IN_A_POOL)]]
    pool_interval: Live[Count]

    observe_agent_id: PerGroup[Fixed[AutoOrBool]]
    observe_last_action: Fixed[bool]
    frame_stack: Fixed[Annotated[Count, Field(le=MOST_STACKED_FRAMES)]]
    normalize_observations: Fixed[AutoOrBool]
    critics_see_all_groups: Fixed[bool]
    agent_specific_critics: PerGroup[Fixed[AutoOrBool]]
    share_trunk: PerGroup[Fixed[bool]]
    team_reward: bool
    normalize_rewards: PerGroup[Fixed[bool]]
    orthogonal_init: PerGroup[Fixed[bool]]

    gamma: PerGroup[Literal["auto"] | Fraction] = Field(description="auto, or a number from 0 to 1")
    lr: PerGroup[Live[NonNegative]]
    critic_lr: PerGroup[Live[NonNegative | None]]
    lr_decay_start: PerGroup[Live[Natural]]
    adam_eps: Fixed[Positive]
    adam_extra_kwargs: Fixed[dict[str, Any]]
    clip_grad_norm: PerGroup[Live[bool]]
    clip_grad_val: PerGroup[Live[Positive | None]]
    reward_shaping: PerGroup[Live[NonNegative]]

    max_n_iters: Live[Count | None]
    max_n_frames: Live[Count | None]

    collect_with_grad: bool
    parallel_collection: AutoOrBool
    envs_per_process: Count | None

    on_policy_collected_frames_per_batch: Count
    on_policy_n_envs_per_worker: ForkOnly[Count]
    on_policy_n_minibatch_iters: PerGroup[Count]
    on_policy_minibatch_size: PerGroup[Count]
    on_policy_output_init_scale: Fixed[Positive]
    on_policy_scale_values: Fixed[bool]

    off_policy_collected_frames_per_batch: Count
    off_policy_n_envs_per_worker: ForkOnly[Count]
    off_policy_n_optimizer_steps: PerGroup[Count]
    off_policy_train_batch_size: PerGroup[Count]
    off_policy_actor_lr_scale: PerGroup[Positive]
    off_policy_n_steps: PerGroup[Annotated[Count, Field(le=MOST_STEPS_SAMPLED)]]
    off_policy_lambda: PerGroup[Fraction]
    off_policy_sequence_length: Count
    off_policy_burn_in: Annotated[Natural, Field(le=MOST_STEPS_SAMPLED)]
    off_policy_memory_size: PerGroup[Fixed[Count]]
    off_policy_init_random_frames: Natural
    off_policy_use_prioritized_replay_buffer: bool
    off_policy_prb_alpha: NonNegative
    off_policy_prb_beta: NonNegative
    soft_target_update: bool
    polyak_tau: PerGroup[Fraction]
    hard_target_update_frequency: Count
    exploration_eps_init: PerGroup[Live[NonNegative]]
    exploration_eps_end: PerGroup[Live[NonNegative]]
    exploration_anneal_frames: PerGroup[Live[Count | None]]

    score: Live[Annotated[str, Field(min_length=1)] | None]
    score_mode: Live[ScoreMode]

    evaluation: Live[bool]
    evaluation_interval: Live[Count]
    evaluation_episodes: Live[Count]
    evaluation_deterministic_actions: AutoOrBool
    evaluation_static: bool
    final_episodes: Live[Literal["auto"] | Natural] = Field(
        description="auto, or a number from 0 up"
    )
    render: bool

    loggers: list[Literal["csv", "tensorboard", "wandb", "mlflow"]]
    project_name: str
    wandb_extra_kwargs: dict[str, Any]
    create_json: bool
    save_folder: str | None

    checkpoint_interval: Live[Natural]
    checkpoint_seconds: Live[NonNegative]
    keep_checkpoints_num: Live[Count | None]
    keep_undo_num: Live[Count | None]
    exclude_buffer_from_checkpoint: bool

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.max_n_iters is None and self.max_n_frames is None:
            raise ValueError("Set experiment.max_n_iters or experiment.max_n_frames.")
        if (self.score or "").startswith("eval_") and not self.evaluation:
            raise ValueError(f"score={self.score} is never measured, since evaluation is off.")
        if self.score is None and self.score_mode == "min":
            raise ValueError("score_mode=min needs a score to apply to.")
        return self


PER_GROUP = {k: x for k, x in ExperimentConfig.model_fields.items() if "per group" in x.metadata}
