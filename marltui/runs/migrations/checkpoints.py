"""Brings a checkpoint of format 1 up to date: its `steering.json`, and the trainer's state.

The state holds tensors, and this module only calls their methods, so it needs no torch.
"""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from marltui.config.reading import migration
from marltui.config.sections.declaration import declaration_in

STATE_FORMAT = 2
_OF_OTHERS = re.compile(r"(\d+\.)?others\.")
_TAKES_INPUTS = re.compile(
    r"(\d+\.)?l1\.stacked\.module\.((mlp|encoder|head)\.0|core\.0\.from_input)\.weight"
)


def steering(values: dict[str, Any], checkpoint: Path) -> dict[str, Any]:
    if not migration.is_format_1(config := values["config"]):
        return values
    if not values.get("agents"):  # 0.1.0 named them only in the run's progress
        groups = json.loads((checkpoint.parents[1] / "learner.json").read_bytes())["groups"]
        values["agents"] = {name: group["agents"] for name, group in groups.items()}
    n_groups = len(values["agents"])
    # Unequal VMAS agents had their actions once for each env. The networks keep that width: the
    # spare parts feed critics and `last_action`, so no narrower weights give the same outputs.
    declared = declaration_in(config["algorithm"])
    kind = "on_policy" if declared and declared.on_policy else "off_policy"
    values.setdefault("action_copies", config["experiment"][f"{kind}_n_envs_per_worker"])
    return values | {
        "config": migration.upgraded(config),
        "changes": changes(values["changes"]),
        "corrections": [migration.CORRECTIONS[x] for x in migration.switched_off(config, n_groups)],
    }


def changes(stored: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A resume or a fork may have set a key that is gone."""
    for command in (change["command"] for change in stored):
        if command.get("name") == "resume":
            command["overrides"] = migration.without_retired(command.get("overrides", []))
    return stored


def state(stored: dict[str, Any]) -> dict[str, Any]:
    """Each group's state also has to go through `widen_critics` before its critics load it."""
    if stored.get("format_version") == STATE_FORMAT:
        return stored
    for group in stored["groups"].values():
        _upgrade_group(group)
    for name, pool in stored.get("pools", {}).items():
        first_third = stored["groups"][name].get("first_third")
        absent = {"updates": 0, "frames": 0, "first_third": first_third, "settings": {}}
        absent["are_rewards_sparse"] = False
        pool[:] = [absent | _no_ids(earlier_self) | earlier_self for earlier_self in pool]
    if (collector := stored["collector"]) and "lengths" not in collector:
        alive = collector["episodes"][0]
        collector["lengths"] = alive.new_zeros(len(alive)).float().fill_(math.nan)
    observers = {"self_play": "pools", "opponents": "rivalry", "agreement": "agreements"}
    absent = {"incidents_in_a_row": 0, "metric_keys": {}, "audited_steps": 0}
    return (absent | stored) | {
        "format_version": STATE_FORMAT,
        "random": stored["random"] | {"own": []},
        "env": {"masking": [], "flags": {}} | stored.get("env", {}),
        "callbacks": {"states": {}, "attributes": {}, "asked": []} | stored.get("callbacks", {}),
        "observers": {new: stored[old] for new, old in observers.items() if old in stored},
    }


def _upgrade_group(group: dict[str, Any]) -> None:
    group["is_format_1"], group["info_keys"] = True, []
    group["are_rewards_sparse"] = False
    group |= _no_ids(group)
    group.setdefault("updates", 0)
    group.setdefault("attributes", {})
    if "rewards" not in group:
        weights = group["modules"]["policy"]["weights"].values()
        zero = next(x for x in weights if x.is_floating_point()).new_zeros(())
        group["rewards"] = {"count": zero, "mean": zero[None], "variance": zero[None] + 1}
    if (replay := group.get("replay")) and replay["priority"] is not None:
        replay["frames"] = int(replay["priority"].count_nonzero())


def _no_ids(group: dict[str, Any]) -> dict[str, Any]:
    """An agent's ID was always its place, and so wasn't stored."""
    policy = group["modules"]["policy"]
    return {"ids": next(iter(policy["weights"].values())).new_zeros(len(policy["blocks"]), 0)}


def widen_critics(group: dict[str, Any], built: Mapping[str, Mapping[str, Any]]) -> None:
    """A centralised critic had one set of outputs. Each agent gets a copy, so its value stays.

    It also saw only its own group. The others' inputs come last, and get weights of 0.
    `built` has the weights of each critic as today's code builds it. Only they show which tensors
    give the outputs, since the model may be the user's.
    """
    for name in built.keys() & group["modules"].keys() if group.get("is_format_1") else ():
        critic = group["modules"][name]
        for key in built[name].keys() - critic["weights"].keys():
            for weights in filter(None, (critic["weights"], critic["target"])):
                weights |= {key: built[name][key].clone()} if _OF_OTHERS.match(key) else {}
        for key in built[name].keys() & critic["weights"].keys():
            if _TAKES_INPUTS.fullmatch(key):
                _add_inputs(critic, key, built[name][key].shape[2])
            _widen(critic, key, built[name][key].shape)


def add_other_groups(group: dict[str, Any], position: int, absent: list[Any]) -> None:
    """Stored rows had no columns for the other groups, whose agents now count as absent there."""
    if not (group.get("is_format_1") and absent):
        return
    replay = group.get("replay") or {"pieces": []}
    for columns in filter(None, (group["recent"], *replay["pieces"])):
        columns[position:position] = [x.expand(len(columns[0]), *x.shape[1:]) for x in absent]
    replay["is_edited"] = True


def add_masks(group: dict[str, Any], task: str, position: int, width: int) -> None:
    """A TorchRL env's stored steps had no mask unless its observations had one."""
    if not (group.get("is_format_1") and task == "torchrl/custom"):
        return
    replay = group.get("replay") or {"pieces": []}
    for columns in (x for x in replay["pieces"] if x[position].shape[-1] < width):
        columns[position] = columns[position].new_ones(*columns[position].shape[:-1], width)
        replay["is_edited"] = True


def _add_inputs(critic: dict[str, Any], key: str, n_inputs: int) -> None:
    old = critic["weights"][key].shape

    def padded(tensor: Any) -> Any:
        wider = tensor.new_zeros(*old[:2], n_inputs, *old[3:])
        wider[:, :, : old[2]] = tensor
        return wider

    if n_inputs > old[2]:
        _replace(critic, key, padded)


def _replace(critic: dict[str, Any], key: str, change: Callable[[Any], Any]) -> None:
    """In the weights, their target and their moments."""
    old, moments = critic["weights"][key].shape, critic["optimizer"].get(key, {})
    moments |= {name: change(x) for name, x in moments.items() if x.shape == old}
    for weights in (x for x in (critic["weights"], critic["target"]) if key in x):
        weights[key] = change(weights[key])


def _widen(critic: dict[str, Any], key: str, shape: Sequence[int]) -> None:
    old, n_agents = critic["weights"][key].shape, len(critic["blocks"])
    # The first dimension is the blocks, which a switch of sharing may have changed.
    sizes = zip(shape[1:], old[1:], strict=False)
    times = [1, *(n_agents if new == n_agents * was else 1 for new, was in sizes)]
    if max(times) > 1 and len(times) == len(old):
        _replace(critic, key, lambda tensor: tensor.repeat(times))
