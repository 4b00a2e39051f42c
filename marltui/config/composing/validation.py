"""From plain values to a `Config`, or to a few lines on what is wrong with them.

A section's `name` picks its schema, and the file of that name fills in the keys that it lacks.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from marltui.config.composing.messages import explain
from marltui.config.reading.benchmarl import without_idle_keys
from marltui.config.schedule import ScheduleEntry
from marltui.config.schema import (
    LAUNCHERS,
    CallbackConfig,
    Config,
    GroupConfig,
    LauncherConfig,
    SlurmConfig,
)
from marltui.config.sections import catalog
from marltui.config.sections.anneal import Anneal
from marltui.config.sections.declaration import AlgorithmConfig, schema_for, with_defaults
from marltui.config.sections.experiment import ExperimentConfig
from marltui.config.sections.models import MODELS, ModelConfig
from marltui.config.sections.tasks import task_schema
from marltui.config.sections.values import Section
from marltui.errors import UsageError

SectionT = TypeVar("SectionT", bound=Section)
Values = dict[str, Any]


def validate(values: Mapping[str, Any]) -> Config:
    run = {name: _keys(values.get(name), name) for name in catalog.GROUP_OF_SECTION}
    run["launcher"] = catalog.read_option("launcher", run["launcher"].get("name")) | run["launcher"]
    checker = _Checker([f"{name}.{key}" for name, section in run.items() for key in section])
    task = catalog.read_option("task", run["task"].get("name")) | run["task"]
    groups = _keys(values.get("groups") or {}, "groups")
    sections = {
        "task": checker.check(task_schema(task["name"]), task, "task"),
        "algorithm": checker.algorithm(run["algorithm"], "algorithm"),
        "model": checker.model(run["model"], "model"),
        "critic_model": checker.model(run["critic_model"], "critic_model"),
        "groups": {name: checker.group(own, run, f"groups.{name}") for name, own in groups.items()},
        "experiment": checker.check(
            ExperimentConfig, run["experiment"], "experiment", "experiment"
        ),
        "launcher": checker.launcher(run["launcher"]),
        "callbacks": checker.callbacks(values.get("callbacks") or []),
        "schedule": checker.entries(ScheduleEntry, values, "schedule", "iteration:50,share:false"),
        "anneal": checker.entries(Anneal, values, "anneal", "key:experiment.lr,to:0"),
    }
    return checker.check(Config, {**values, **sections}, "")


class _Checker:
    def __init__(self, given_keys: list[str]) -> None:
        self._given_keys = given_keys

    def check(self, schema: type[SectionT], values: Values, path: str, group: str = "") -> SectionT:
        values = without_idle_keys(values, group, path, schema.model_fields)
        try:
            return schema.model_validate(values)
        except ValidationError as error:
            elsewhere = [key for key in self._given_keys if not key.startswith(f"{path}.")]
            raise UsageError(explain(error, schema, values, path, elsewhere)) from None

    def algorithm(self, values: Values, path: str) -> AlgorithmConfig:
        values = with_defaults(values)
        return self.check(schema_for(values), values, path, "algorithm")

    def model(self, values: Values, path: str) -> ModelConfig:
        if "name" not in values:
            raise UsageError(f"Choose what {path} is, like {path}=mlp.")
        defaults = catalog.read_option("model", values["name"])
        values = defaults | values | {"name": defaults["name"]}
        if values["name"] == "sequence":
            values["layers"] = {
                key: self.model(_keys(layer, f"{path}.layers.{key}"), f"{path}.layers.{key}")
                for key, layer in _keys(values["layers"], f"{path}.layers").items()
            }
        return self.check(MODELS[values["name"]], values, path, "model")

    def launcher(self, values: Values) -> LauncherConfig:
        schema = LAUNCHERS[values["name"]]
        for key in values:
            if key in SlurmConfig.model_fields and key not in schema.model_fields:
                raise UsageError(f"launcher.{key} is a setting of Slurm's. Add launcher=slurm.")
        return self.check(schema, values, "launcher")

    def callbacks(self, given: Any) -> list[CallbackConfig]:
        entries = given if isinstance(given, list) else [given]
        sections = (each if isinstance(each, dict) else {"name": each} for each in entries)
        return [self.check(CallbackConfig, x, f"callbacks.{n}") for n, x in enumerate(sections)]

    def entries(
        self, schema: type[SectionT], values: Mapping[str, Any], key: str, example: str
    ) -> list[SectionT]:
        if not isinstance(entries := values.get(key) or [], list):
            raise UsageError(f"{key} is a list, like [{{{example}}}].")
        paths = {f"{key}.{place}": entry for place, entry in enumerate(entries)}
        return [self.check(schema, _keys(entry, at), at) for at, entry in paths.items()]

    def group(self, given: Any, run: dict[str, Values], path: str) -> GroupConfig:
        values = dict(_keys(given, path))
        checks = {"algorithm": self.algorithm, "model": self.model, "critic_model": self.model}
        for section, check in checks.items():
            if values.get(section) is not None:
                own = _keys(values[section], f"{path}.{section}")
                # Without a name of its own, it adjusts the run's.
                merged = own if "name" in own else run[section] | own
                values[section] = check(merged, f"{path}.{section}")
        return self.check(GroupConfig, values, path)


def _keys(value: Any, path: str) -> Values:
    if not isinstance(value, dict):
        raise UsageError(f"{path} holds keys and values, not {value!r}.")
    return value
