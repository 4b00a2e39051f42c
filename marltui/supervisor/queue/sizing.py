"""Building a sweep's envs and planning its networks, to find faults and sizes before it starts."""

import json
from collections.abc import Sequence
from typing import Any

from marltui.config.schema import Config
from marltui.config.sweep import Variant, refusal
from marltui.runs.files import Record
from marltui.runs.forecast import Forecast
from marltui.runs.records import Machine
from marltui.supervisor.asking import ask


class Size(Record):
    machine: Machine
    memory: Forecast | None


def sizes_of(variants: Sequence[Variant]) -> list[Size]:
    """One process plans them all, and only one of those that build the same."""
    builds = [_build_of(variant.config) for variant in variants]
    distinct: dict[str, Variant] = {}
    for build, variant in zip(builds, variants, strict=True):
        distinct.setdefault(build, variant)
    found = ask("sizing", given=[each.config.plain() for each in distinct.values()])
    if found["fault"]:
        raise refusal(list(distinct.values())[len(found["sizes"])].swept, found["fault"])
    sizes = dict(zip(distinct, map(Size.model_validate, found["sizes"]), strict=True))
    return [sizes[build] for build in builds]


def _build_of(config: Config) -> str:
    """A seed, a rate or a coefficient changes no shape, though any of a task's values may."""
    values = config.plain()
    shaping = _without_floats(values) | {"seed": None, "task": values["task"]}
    return json.dumps(shaping)


def _without_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_floats(x) for key, x in value.items() if not isinstance(x, float)}
    return value
