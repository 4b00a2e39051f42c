"""Brings a config that format 1 stored up to date. `runs/migrations/` has the rest of a run.

This part lives with the config, since a stored config can also be launched as a file.
"""

import copy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from marltui.config.dotted import key_of
from marltui.config.reading import benchmarl
from marltui.config.secrets import command_with_secrets_hidden, with_secrets_hidden
from marltui.config.sections import catalog
from marltui.config.sections.algorithms import ALGORITHMS, DdpgSettings, PpoSettings, SacSettings
from marltui.vault import MASK, STAND_IN

_SWITCHES = {
    "per_agent_values": "a centralised critic learns a value for each agent",
    "off_policy_replayed_history": "a recurrent critic remembers the actions that were taken",
    "preserve_values": "the critic keeps its values when their scale moves",
    "relative_noise": "exploration noise is in units of half an action's range",
    "relative_target_entropy": "the automatic target entropy allows for the actions' range",
}
"""Format 1 had a switch for each of these, which was off where a config lacks it."""
CORRECTIONS = _SWITCHES | {
    "other_groups": (
        "a centralised critic also sees the other groups, with weights that start at 0, and takes "
        "their agents to be absent in the steps that replay already holds"
    ),
    "sampled_targets": "DDPG's targets sample any discrete action",
    "qplex_gradient": (
        "QPLEX's advantages train only their own weights, and its state's weights have a mean of 1"
    ),
}
_RETIRED = {*_SWITCHES, "prefer_continuous"}
# What 0.1.0 did without these keys, where the default differs.
_BEFORE_THE_KEY = {"keep_undo_num": None, "compile_env": False}


def is_format_1(config: Mapping[str, Any]) -> bool:
    """A config has no version number. Only one that format 1 wrote has all of these keys."""
    sections = config.get("experiment"), config.get("launcher")
    keys = {key for each in sections if isinstance(each, dict) for key in each}
    return "schedule" in config and keys >= {"restore_map_location", "stall_seconds"}


def upgraded(config: dict[Any, Any]) -> dict[str, Any]:
    if not is_format_1(config):
        return config
    config = {"init_from": None, "callbacks": [], "anneal": [], "tuned": []} | copy.deepcopy(config)
    defaults = catalog.read_option("experiment", "base_experiment") | _BEFORE_THE_KEY
    experiment = config["experiment"] = defaults | config["experiment"]
    experiment["critics_see_all_groups"] = _gains_other_groups(config)
    algorithms = (x.get("algorithm") for x in (config, *config.get("groups", {}).values()))
    if all(_is_a(x, DdpgSettings) for x in algorithms if isinstance(x, dict)):
        experiment["evaluation_deterministic_actions"] = True  # as it was, whatever the key said
    if isinstance(config["tuned"], list):
        config["tuned"] = without_retired(config["tuned"])
    for owner in (config, *config.get("groups", {}).values()):
        if not isinstance(algorithm := owner.get("algorithm"), dict):
            continue
        if _is_a(algorithm, DdpgSettings) and algorithm.get("prefer_continuous", True):
            experiment["prefer_continuous_actions"] = True
        if algorithm.get("name") in ALGORITHMS:
            owner["algorithm"] = catalog.read_option("algorithm", algorithm["name"]) | algorithm
    for section in _sections(config):
        for key in {*_RETIRED, *benchmarl.KEYS} - {*section.get("declared", {}).get("own", ())}:
            section.pop(key, None)
    return config


def without_retired(overrides: list[str]) -> list[str]:
    keys = {text: key_of(text) for text in overrides}
    return [x for x, key in keys.items() if "kwargs." in key or key.split(".")[-1] not in _RETIRED]


def switched_off(config: Mapping[str, Any], n_groups: int) -> list[str]:
    """The keys of `CORRECTIONS` that a stored config had off, and that bear on its training."""
    if not is_format_1(config):
        return []
    experiment, found = config["experiment"], list[str]()
    for group in (config, *config.get("groups", {}).values()):
        own = {**config, **{key: value for key, value in group.items() if value}}
        algorithm = own["algorithm"]
        spec = ALGORITHMS.get(algorithm["name"])
        centralised = (
            spec.centralised and spec.has_critic if spec else algorithm["declared"]["centralised"]
        )
        recurrent = any(x["name"] in ("gru", "lstm") for x in _stages(own["critic_model"]))
        bearing = {
            "per_agent_values": centralised,
            "off_policy_replayed_history": recurrent
            and _is_a(algorithm, DdpgSettings, SacSettings),
            "preserve_values": _is_a(algorithm, PpoSettings)
            and experiment.get("on_policy_scale_values"),
            "relative_noise": _is_a(algorithm, DdpgSettings),
            "relative_target_entropy": algorithm.get("target_entropy") == "auto",
            "other_groups": centralised and n_groups > 1 and _gains_other_groups(config),
            "sampled_targets": _is_a(algorithm, DdpgSettings) and _may_be_discrete(config),
            "qplex_gradient": algorithm["name"] == "qplex",
        }
        found += (
            k for k, bears in bearing.items() if bears and not (experiment | algorithm).get(k)
        )
    return list(dict.fromkeys(found))


def masked_config(values: dict[str, Any]) -> dict[str, Any]:
    """For showing a stored config. One of format 1 holds its secrets, which a resume needs."""

    def mask(secret: str) -> str:
        return secret if STAND_IN.search(secret) else MASK

    shown: dict[str, Any] = with_secrets_hidden(values, hidden=mask)
    if "command" in shown:
        shown["command"] = command_with_secrets_hidden(shown["command"], mask, only_certain=True)
    return shown


def keepers_of_sources(folder: Path) -> list[Path]:
    """Where the checkpoints that a folder's config names are kept. A search's runs kept its own."""
    is_study = folder.parent.name == ".studies"
    return [folder, *(sorted(folder.parents[1].glob(f"{folder.name}-*")) if is_study else ())]


def _gains_other_groups(config: Mapping[str, Any]) -> bool:
    """Not with BenchMARL's settings, nor where a critic's weights can't be given more inputs."""
    is_benchmarls = not config.get("tuned") and config["experiment"]["project_name"] != "marltui"
    owners = (config, *config.get("groups", {}).values())
    firsts = (_stages(x["critic_model"])[0]["name"] for x in owners if x.get("critic_model"))
    return not is_benchmarls and {*firsts} <= {"mlp", "gru", "lstm", "cnn"}


def _may_be_discrete(config: Mapping[str, Any]) -> bool:
    has_both = config["task"]["name"].startswith(("vmas/", "pettingzoo/simple_"))
    return not (has_both and config["experiment"]["prefer_continuous_actions"])


def _is_a(algorithm: Mapping[str, Any], *settings: type) -> bool:
    spec = ALGORITHMS.get(algorithm.get("declared", {}).get("base") or algorithm.get("name", ""))
    return spec is not None and issubclass(spec.settings, settings)


def _sections(config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield config["experiment"]
    for owner in (config, *config.get("groups", {}).values()):
        for name in ("algorithm", "model", "critic_model"):
            if isinstance(section := owner.get(name), dict):
                yield from _stages(section)


def _stages(model: dict[str, Any]) -> list[dict[str, Any]]:
    return list(model["layers"].values()) if model.get("name") == "sequence" else [model]
