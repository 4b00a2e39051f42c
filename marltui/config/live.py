"""When each setting can change: while the run trains, on a resume, in a fork, or never."""

import re
from collections.abc import Mapping
from typing import Any

from marltui.errors import UsageError

# Keys of `experiment` that a group can have its own value of, as `groups.NAME.KEY`.
PER_GROUP = (
    "lr",
    "clip_grad_norm",
    "clip_grad_val",
    "exploration_eps_init",
    "exploration_eps_end",
    "exploration_anneal_frames",
)
LIVE = (
    *(f"experiment.{key}" for key in PER_GROUP),
    "algorithm.entropy_coef",
    "algorithm.clip_epsilon",
    "algorithm.target_entropy",
    "algorithm.share_param_critic",
    "model.desired_snd",
    "experiment.max_n_iters",
    "experiment.max_n_frames",
    "experiment.evaluation",
    "experiment.evaluation_interval",
    "experiment.evaluation_episodes",
    "experiment.checkpoint_interval",
    "experiment.checkpoint_seconds",
    "experiment.keep_checkpoints_num",
    "experiment.distill_steps",
    "experiment.score",
    "experiment.score_mode",
)

# These make it another run, with other episodes.
_ONLY_IN_A_FORK = re.compile(
    r"seed|task\..*|experiment\.(\w+_n_envs_per_worker|share_policy_params.*)"
)
# A checkpoint's tensors have the shapes and meanings that these gave them.
_NEVER = re.compile(
    r"(task|algorithm|experiment|launcher|schedule.*|(critic_)?model(\..*)?"
    r"|algorithm\.(scale_mapping|use_tanh_\w+|delay_\w+|num_qvalue_nets|coupled_discrete_values"
    r"|mixing_embed_dim|alpha_init)"
    r"|experiment\.(adam_\w+(\..*)?|prefer_continuous_actions|off_policy_memory_size)"
    r"|experiment\.on_policy_(output_init_scale|scale_values)"
    r"|task\.group_map.*)"
)


def _run_wide(key: str) -> str:
    own = re.sub(r"^groups\.[^.]+\.", "", key)
    return f"experiment.{own}" if own != key and own in PER_GROUP else own


def is_live(key: str) -> bool:
    return _run_wide(key) in LIVE


def can_fork(key: str) -> bool:
    return is_live(key) or not _NEVER.fullmatch(_run_wide(key))


def can_resume(key: str) -> bool:
    return can_fork(key) and not _ONLY_IN_A_FORK.fullmatch(key)


def places_of(key: str, group: str | None, config: Mapping[str, Any]) -> list[str]:
    """Where in a config to write a key, so that it holds for one group, or for all."""
    section, _, name = key.partition(".")
    if section == "experiment":
        own = name if name in PER_GROUP else None
    else:
        own = key if section in ("algorithm", "model") else None
    if group is not None:
        if own is None:
            raise UsageError(f"{key} holds for the whole run, so it takes no --group.")
        return [f"groups.{group}.{own}"]

    def has_own(values: Mapping[str, Any]) -> bool:
        return values.get(name) is not None if own == name else name in (values.get(section) or {})

    groups = [
        f"groups.{g}.{own}" for g, values in config["groups"].items() if own and has_own(values)
    ]
    return [key, *groups] if not groups or name in config[section] else groups
