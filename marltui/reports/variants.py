"""Which runs are the same experiment on other seeds, and which settings tell the rest apart."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from marltui.config import catalog
from marltui.config.commands import Resume, Set
from marltui.config.dotted import flattened, key_of, shown, spelled
from marltui.config.verbs import Command
from marltui.runs.run import Run

Settings = Mapping[str, Any]

# These say where a run trains, for how long and what it writes down, but not what it learns.
_INCIDENTAL = re.compile(
    r"seed|task\.label|launcher\..*|experiment\.(\w+_device|threads|kernels|capture|max_n_\w+"
    r"|compile_env|evaluation(_interval|_episodes)?|render|loggers|project_name|wandb_extra_kwargs.*"
    r"|score(_mode)?|parallel_collection|create_json|save_folder|restore_\w+|keep_undo_num|\w*checkpoint\w*)"
)
_SECTIONS = ("experiment", "task", "algorithm", "model", "critic_model")


@dataclass(frozen=True)
class Variant:
    name: str
    """A letter."""
    settings: dict[str, Any]
    """Only those that tell it from another."""
    runs: list[str]
    label: str


def settings_of(run: Run) -> Settings:
    """As launched, with two more: how it was steered since, and what trained it."""
    launched = flattened(_without_folders(run.launch_config()))
    if (manifest := run.manifest()).command:
        from marltui.config.external import settings_in  # brings Hydra

        launched |= {f"source.{k}": x for k, x in settings_in(launched.pop("command")).items()}
    elif not manifest.imported_from:  # a key that is newer than the run was off in it
        launched |= {k: x for k, x in _defaults(launched).items() if k not in launched}
    launched["task.name"] = run.task_name()
    if not launched.get("task.label"):  # the name says it, however the env was spelled
        launched.pop("task.env", None)
    settings = {
        key: value
        for key, value in launched.items()
        if not _INCIDENTAL.fullmatch(key)
        if value is not None or not key.startswith(("groups.", "init_from"))  # null changes nothing
        if value != []
        or key
        not in (
            "callbacks",
            "anneal",
            "tuned",
            "schedule",
        )  # as in a config that is older than the key
    }
    changes = [
        f"{command} at {change.iteration}"
        for change in run.progress().changes
        if change.scheduled is None and change.callback is None
        if (command := _essence(change.command))
    ]
    if changes:
        settings["changes"] = ", ".join(changes)
    if manifest.imported_from:
        settings["source"] = "benchmarl"
    return settings


def into_variants(runs: Mapping[str, Settings]) -> list[Variant]:
    """In the order of their first runs. Runs that differ only in their task are one variant."""
    tuned = {name: _tuned_keys(settings) for name, settings in runs.items()}
    anyones = set().union(*tuned.values())

    def among(settings: Settings, key: str) -> tuple[str, ...]:
        """A tuned default comes with the algorithm and the task, so it tells only within those."""
        chosen_by = ("algorithm.name", "task.name") if key in anyones else ()
        return key, _option(settings, key), *(str(settings.get(each)) for each in chosen_by)

    values: dict[tuple[str, ...], set[str]] = defaultdict(set)
    keys = dict.fromkeys(key for settings in runs.values() for key in settings if key != "tuned")
    for settings in runs.values():
        for key in keys:
            # A section's own key is missing only from an imported run's config.
            if key in settings or key.rpartition(".")[0] not in _SECTIONS:
                values[among(settings, key)].add(shown(settings, key))

    variants: dict[str, Variant] = {}
    histories = [str(settings.get("changes", "")).split(", ") for settings in runs.values()]
    common = ", ".join(os.path.commonprefix(histories))
    for name, settings in runs.items():
        telling = {
            key: settings[key]
            for key in keys
            if key != "task.name" and settings.get(key, {}) != {} and key not in tuned[name]
            if len(values[among(settings, key)]) > 1
        }
        blank = Variant(_letter(len(variants)), telling, [], _label(telling, common))
        variants.setdefault(spelled(telling), blank).runs.append(name)
    return list(variants.values())


def _tuned_keys(settings: Settings) -> set[str]:
    return {override.partition("=")[0] for override in settings.get("tuned", ())}


def _defaults(launched: Settings) -> dict[str, Any]:
    sections = {"experiment": catalog.read_option("experiment", "base_experiment")}
    if (algorithm := launched["algorithm.name"]) in catalog.options("algorithm"):
        sections["algorithm"] = catalog.read_option("algorithm", algorithm)
    return {f"{name}.{key}": x for name, each in sections.items() for key, x in each.items()}


def _without_folders(value: Any) -> Any:
    """Where the user's code was makes no difference. What it was is compared by checksum."""
    if isinstance(value, dict):
        return {key: _without_folders(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_without_folders, value))
    return re.sub(r"^/.*/(?=[^/]+\.py:)", "", value) if isinstance(value, str) else value


def _option(settings: Settings, key: str) -> str:
    """The choice that a key comes with. Between two algorithms, only their names tell."""
    section = key.removesuffix(".name")
    while section := section.rpartition(".")[0]:
        if f"{section}.name" in settings:
            return str(settings[f"{section}.name"])
    return ""


def _essence(command: Command) -> str:
    """A change without its incidental settings. Empty if it has no others."""
    if isinstance(command, Resume):
        keyed = ((key_of(text), text) for text in command.overrides)
        code = [f"code={command.code.id[:6]}"] if command.code else []
        return " ".join([*(text for key, text in keyed if not _INCIDENTAL.fullmatch(key)), *code])
    if isinstance(command, Set):
        kept = {key: x for key, x in command.values.items() if not _INCIDENTAL.fullmatch(key)}
        return str(Set(values=kept, group=command.group)) if kept else ""
    return str(command)


def _label(settings: Settings, common_changes: str) -> str:
    """Without the changes that all runs began with, which would crowd out those that differ."""
    if common_changes and "changes" in settings:
        settings = {**settings, "changes": "..." + settings["changes"].removeprefix(common_changes)}
    return " ".join(f"{_short(key)}={spelled(x)}" for key, x in settings.items()) or "as launched"


def _short(key: str) -> str:
    return key.removeprefix("experiment.").removesuffix(".name")


def _letter(position: int) -> str:
    rounds, letter = divmod(position, len(ascii_uppercase))
    return ascii_uppercase[letter] + (str(rounds + 1) if rounds else "")
