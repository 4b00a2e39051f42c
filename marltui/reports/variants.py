"""Which runs are the same experiment on other seeds, and which settings tell the rest apart."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

from marltui.config.commands import Resume, Set
from marltui.config.dotted import flattened, key_of, shown, spelled
from marltui.config.reading.migration import masked_config
from marltui.config.verbs import Command
from marltui.runs.run import Run

Settings = Mapping[str, Any]

# These keys say where a run trains, for how long and what it writes down, but not what it learns.
_INCIDENTAL = re.compile(
    r"seed|task\.label|launcher\..*|experiment\.(\w+_device|threads|kernels|capture|max_n_\w+"
    r"|compile_env|evaluation(_interval|_episodes)?|final_episodes|render|loggers|project_name|wandb_extra_kwargs.*"
    r"|score(_mode)?|parallel_collection|create_json|save_folder|restore_\w+|keep_undo_num|\w*checkpoint\w*)"
)
_PINS = re.compile(r"(?P<name>[^\s=']+@\d+-i\d+)\+(?P<pin>[0-9a-f]+)")
_SECTIONS = ("experiment", "task", "algorithm", "model", "critic_model")


@dataclass(frozen=True)
class Variant:
    name: str
    """A letter that stands for the variant."""
    settings: dict[str, Any]
    """Only the settings that tell this variant from another."""
    runs: list[str]
    label: str
    failed: list[str] = field(default_factory=list)
    """The variant's runs that failed, and have no score."""

    def short_name(self, names: Mapping[str, str]) -> str:
        """A name with only the end of each key, and an algorithm or a model by its value alone.

        `names` are the user's labels, for settings like `lr=0.01` and for values like `mappo`.
        """
        ends, words = [last_part(key) for key in self.settings], []
        for key, value in self.settings.items():
            text = spelled(value)
            if key == "changes":  # the label leaves out those that all runs began with
                text = re.split(" source=| code=", self.label.partition("changes=")[2])[0]
            unique = ends.count(last_part(key)) == 1 and not key.startswith(("groups.", "critic_"))
            usual = names.get(text, text)
            if key not in ("algorithm.name", "model.name"):
                usual = f"{last_part(key) if unique else short_key(key)}={usual}"
            words.append(next((names[x] for x in spellings(key, text) if x in names), usual))
        return " ".join(words) or self.label

    @property
    def relabellable(self) -> list[str]:
        values = {key: spelled(value) for key, value in self.settings.items()}
        return [*(x for pair in values.items() for x in spellings(*pair)), *values.values()]


def settings_of(run: Run) -> Settings:
    """A run's settings as launched, plus `changes` if it was steered and `source` if imported."""
    launched = flattened(_without_folders(masked_config(run.launch_config())))
    if (manifest := run.manifest()).command:
        from marltui.config.composing.external import settings_in  # brings Hydra

        launched |= {f"source.{k}": x for k, x in settings_in(launched.pop("command")).items()}
    launched["task.name"] = manifest.task
    if not launched.get("task.label"):  # the name says it, however the env was spelled
        launched.pop("task.env", None)
    settings = {
        key: value
        for key, value in launched.items()
        if not _INCIDENTAL.fullmatch(key)
        if value is not None or not key.startswith(("groups.", "init_from"))  # null changes nothing
        # An empty list is the same as none, which is what an imported run has.
        if value != [] or key not in ("callbacks", "anneal", "tuned", "schedule")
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
    return settings | run.earlier_behaviour()


def into_variants(runs: Mapping[str, Settings]) -> list[Variant]:
    """The variants, in the order of their first runs. The task doesn't tell variants apart."""
    runs = _with_one_name_a_source(runs)
    tuned = {name: _tuned_keys(settings) for name, settings in runs.items()}
    anyones = set().union(*tuned.values())

    def among(settings: Settings, key: str) -> tuple[str, ...]:
        """A tuned default comes with the algorithm and the task, so it tells only within those."""
        chosen_by = ("algorithm.name", "task.name") if key in anyones else ()
        return key, _option(settings, key), *(str(settings.get(each)) for each in chosen_by)

    values: dict[tuple[str, ...], set[str]] = defaultdict(set)
    keys = dict.fromkeys(key for settings in runs.values() for key in settings if key != "tuned")
    chosen: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for name, settings in runs.items():
        for key in tuned[name]:
            chosen[among(settings, key)].add(shown(settings, key))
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
            if key != "task.name" and settings.get(key, {}) != {}
            # A tuned default is part of its method, unless other runs were given another one.
            if key not in tuned[name] or len(chosen[among(settings, key)]) > 1
            if len(values[among(settings, key)]) > 1
        }
        blank = Variant(_letter(len(variants)), telling, [], _label(telling, common))
        variants.setdefault(spelled(telling), blank).runs.append(name)
    return list(variants.values())


def _with_one_name_a_source(runs: Mapping[str, Settings]) -> dict[str, Settings]:
    """A source that was renamed is still the same. Its pin shows only where a name has had two."""
    names: dict[str, str] = {}
    for found in _PINS.finditer(" ".join(spelled(x) for y in runs.values() for x in y.values())):
        names.setdefault(found["pin"], found["name"])

    def named(found: re.Match[str]) -> str:
        name = names[found["pin"]]
        return name if [*names.values()].count(name) == 1 else f"{name}+{found['pin']}"

    return {
        run: {key: _PINS.sub(named, x) if isinstance(x, str) else x for key, x in settings.items()}
        for run, settings in runs.items()
    }


def _tuned_keys(settings: Settings) -> set[str]:
    keys = {override.partition("=")[0] for override in settings.get("tuned", ())}
    # Tuning one key of a group's model gives the group its own copy of the run's model.
    copies = filter(None, (re.match(r"groups\.[^.]+\.((critic_)?model)\.", key) for key in keys))
    return keys | {
        f"{x[0]}name" for x in copies if settings.get(f"{x[0]}name") == settings[f"{x[1]}.name"]
    }


def _without_folders(value: Any) -> Any:
    """Where the user's code was makes no difference. What it was is compared by checksum."""
    if isinstance(value, dict):
        return {key: _without_folders(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_without_folders, value))
    return re.sub(r"^/.*/(?=[^/]+\.py:)", "", value) if isinstance(value, str) else value


def _option(settings: Settings, key: str) -> str:
    """The option, like an algorithm's name, that a key belongs to. Keys compare only within one."""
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
    """A variant's label, less the changes that all runs began with, which would crowd it."""
    if common_changes and "changes" in settings:
        settings = {**settings, "changes": "..." + settings["changes"].removeprefix(common_changes)}
    return (
        " ".join(f"{short_key(key)}={spelled(x)}" for key, x in settings.items()) or "as launched"
    )


def short_key(key: str) -> str:
    return key.removeprefix("experiment.").removesuffix(".name")


def last_part(key: str) -> str:
    return short_key(key).rpartition(".")[2]


def spellings(key: str, value: str) -> list[str]:
    """The ways in which `--label` may name a setting."""
    return [f"{each}={value}" for each in (key, short_key(key), last_part(key))]


def _letter(position: int) -> str:
    rounds, letter = divmod(position, len(ascii_uppercase))
    return ascii_uppercase[letter] + (str(rounds + 1) if rounds else "")
