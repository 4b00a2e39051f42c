"""When each setting can change: while the run trains, on a resume, in a fork, or never."""

import re
from collections.abc import Mapping
from typing import Any

from marltui.config.declaration import Declaration, declaration_in
from marltui.errors import UsageError

# Keys of `experiment` that a group can have its own value of, as `groups.NAME.KEY`.
PER_GROUP = (
    "lr",
    "critic_lr",
    "clip_grad_norm",
    "clip_grad_val",
    "exploration_eps_init",
    "exploration_eps_end",
    "exploration_anneal_frames",
)
# Besides those, and the ones that an algorithm marks.
_LIVE = (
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
    "experiment.keep_undo_num",
    "experiment.score",
    "experiment.score_mode",
    "experiment.pool_size",
    "experiment.pool_interval",
)
# The learner refuses those of them that would change the spaces.
_OF_THE_TASK = re.compile(r"task\.(?!(name|env|label|use_state|group_map)\b).+")

# These make it another run, with other episodes.
_ONLY_IN_A_FORK = re.compile(
    r"seed|task\..*|groups\..*\.plays|experiment\.(\w+_n_envs_per_worker|share_policy_params.*)"
)
# A checkpoint's tensors have the shapes and meanings that these gave them.
_NEVER = re.compile(
    r"(task|algorithm|experiment|launcher|init_from|schedule.*|anneal.*|tuned.*|(critic_)?model(\..*)?"
    r"|experiment\.(adam_\w+(\..*)?|prefer_continuous_actions|off_policy_memory_size)"
    r"|experiment\.(observe_\w+|frame_stack|normalize_\w+|orthogonal_init|per_agent_values)"
    r"|experiment\.on_policy_(output_init_scale|scale_values)"
    r"|task\.(group_map.*|use_state))"
)


_IN_A_GROUP = re.compile(
    rf"groups\.(.+?)\.((algorithm|(critic_)?model|plays|init_from|{'|'.join(PER_GROUP)})(\..*)?)"
)


def path_of(key: str) -> list[str]:
    """A dotted key's parts. A group's name may have dots of its own."""
    if found := _IN_A_GROUP.fullmatch(key):
        return ["groups", found[1], *found[2].split(".")]
    return re.sub(r"\[(\w+)\]", r".\1", key).split(".")


def _run_wide(key: str) -> str:
    own = ".".join(path_of(key)[2:]) if key.startswith("groups.") else key
    return f"experiment.{own}" if own != key and own in PER_GROUP else own


def _declarations(config: Mapping[str, Any]) -> list[Declaration]:
    sections = (each.get("algorithm") for each in (config, *(config.get("groups") or {}).values()))
    return [found for section in sections if section and (found := declaration_in(section))]


def live_keys(config: Mapping[str, Any]) -> list[str]:
    own = dict.fromkeys(f"algorithm.{key}" for each in _declarations(config) for key in each.live)
    return [*(f"experiment.{key}" for key in PER_GROUP), *own, *_LIVE]


def is_live(key: str, config: Mapping[str, Any]) -> bool:
    return _run_wide(key) in live_keys(config) or bool(_OF_THE_TASK.fullmatch(key))


def can_fork(key: str, config: Mapping[str, Any]) -> bool:
    fixed = [f"algorithm.{name}" for each in _declarations(config) for name in each.fixed]
    never = _NEVER.fullmatch(_run_wide(key)) or ".".join(_run_wide(key).split(".")[:2]) in fixed
    return is_live(key, config) or not never


def can_resume(key: str, config: Mapping[str, Any]) -> bool:
    return can_fork(key, config) and not _ONLY_IN_A_FORK.fullmatch(key)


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
