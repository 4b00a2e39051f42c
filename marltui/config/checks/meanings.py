"""The settings that decide what a network's weights compute, and so have to go along with them."""

from collections.abc import Iterator
from typing import Any

from marltui.config.schema import Config
from marltui.config.sections.algorithms import ALGORITHMS

_OF_INPUTS = ("normalize_observations", "observe_agent_id", "observe_last_action", "frame_stack")
_OF_VALUES = ["normalize_rewards", "on_policy_scale_values"]
_OF_VALUES += ["critics_see_all_groups", "agent_specific_critics", "share_trunk"]
_OF_ACTIONS = ("scale_mapping", "use_tanh_normal", "use_tanh_mapping")
# They bear only on training, or on how many copies of a network there are.
_IDLE = {"name", "tau", "range_lr", "dropout", "alpha_init", "num_qvalue_nets"}
_IDLE |= {"delay_value", "delay_actor", "delay_qvalue"}


def differences(ours: Config, theirs: Config, critics: bool = True) -> dict[str, tuple[Any, Any]]:
    """By key, our value and theirs. Both configs are one group's."""
    one, other = ours.plain(), theirs.plain()
    pairs = [*_of_models("model", one["model"], other["model"])]
    keys = {"experiment": [*_OF_INPUTS], "algorithm": [*_OF_ACTIONS]}
    if _are_akin(ours, theirs):  # or else a critic's outputs mean something else anyway
        keys["algorithm"] += ours.algorithm.declaration.fixed
        if critics:
            pairs += _of_models("critic_model", one["critic_model"], other["critic_model"])
            keys["experiment"] += _OF_VALUES
    for section, names in keys.items():
        shared = (x for x in names if x in one[section] and x in other[section] and x not in _IDLE)
        pairs += ((f"{section}.{x}", (one[section][x], other[section][x])) for x in shared)
    # Where a task has both kinds, this says whether an output is a mean or a choice.
    if ours.task.name == theirs.task.name and ours.continuous_actions != theirs.continuous_actions:
        kinds = ours.continuous_actions, theirs.continuous_actions
        if all(each.takes_continuous and each.takes_discrete for each in ours.algorithms):
            pairs.append(("experiment.prefer_continuous_actions", kinds))
    return {key: pair for key, pair in pairs if pair[0] != pair[1]}


def _of_models(place: str, one: Any, other: Any) -> Iterator[tuple[str, tuple[Any, Any]]]:
    """Another kind of model has other layers."""
    if _kind_of(one) != _kind_of(other):
        return
    for key in (key for key in one if key not in (*_IDLE, "module", "layers")):
        yield f"{place}.{key}", (one[key], other[key])
    for name, layer in one.get("layers", {}).items():
        yield from _of_models(f"{place}.layers.{name}", layer, other["layers"][name])


def _kind_of(model: Any) -> object:
    own_class = model.get("module", "").rpartition(":")[2]
    return model["name"], model.get("gnn_class"), own_class, {*model.get("layers", ())}


def _are_akin(ours: Config, theirs: Config) -> bool:
    one, other = (ALGORITHMS.get(x.algorithm.declaration.base or "") for x in (ours, theirs))
    if one is None or other is None:
        return ours.algorithm.label == theirs.algorithm.label
    return issubclass(one.settings, other.settings) or issubclass(other.settings, one.settings)
