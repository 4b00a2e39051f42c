"""From plain values to a `Config`, or to a few lines on what is wrong with them."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError, create_model
from pydantic_core import ErrorDetails

from marltui.config import catalog
from marltui.config.schema import Config, task_schema
from marltui.config.values import Section
from marltui.errors import UsageError, suggest

MOST_PROBLEMS_SHOWN = 5


def validate(values: Mapping[str, Any]) -> Config:
    values = dict(values)
    for section in _sections(Config):
        if not isinstance(values.get(section), dict):
            raise UsageError(f"{section} holds keys. To choose one, write {section}=NAME.")
    # A config stored by an earlier version lacks the keys that were added since.
    base = catalog.read_option("experiment", "base_experiment")
    values["experiment"] = base | values["experiment"]
    task = task_schema(str(values["task"].get("name")))
    schema = create_model("Config", __base__=Config, task=(task, ...))
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problems = dict.fromkeys(_explain(problem, schema, values) for problem in error.errors())
        raise UsageError("\n".join(list(problems)[:MOST_PROBLEMS_SHOWN])) from None


def _sections(schema: type[Config]) -> dict[str, type[Section]]:
    return {
        name: field.annotation
        for name, field in schema.model_fields.items()
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
    }


def _explain(problem: ErrorDetails, schema: type[Config], values: dict[str, Any]) -> str:
    sections = _sections(schema)
    top, *inner = map(str, problem["loc"])
    reason = problem["msg"].removeprefix("Value error, ")
    if top in sections and not inner:
        return reason  # a check on several keys together

    owner: type[Section]
    owner, name, given = (
        (sections[top], inner[0], values[top]) if top in sections else (schema, top, values)
    )
    key = f"{top}.{name}" if top in sections else name
    if name not in owner.model_fields:
        return f"There is no setting {key}. {_nearest_key(top, name, given.get(name), schema)}"
    if problem["type"] == "missing":
        return f"{key} is missing."

    value = given[name]
    setting = f"{key}={value if isinstance(value, str) else json.dumps(value, default=str)}"
    if description := owner.model_fields[name].description:
        return f"{setting} should be {description}."
    if problem["type"] == "literal_error":
        choices = re.findall(r"'(.*?)'", problem["ctx"]["expected"])
        return f"{setting} isn't a known value. {suggest(problem['input'], choices)}"
    if problem["type"] == "bool_type":
        return f"{setting} should be true or false."
    subject = setting if problem["input"] == value else f"In {setting}, {problem['input']!r}"
    return f"{subject} {reason.removeprefix('Input ')}" + ("" if reason[-1] in ".?" else ".")


def _nearest_key(top: str, name: str, value: object, schema: type[Config]) -> str:
    sections = _sections(schema)
    keys = [f"{part}.{key}" for part, section in sections.items() for key in section.model_fields]
    if misplaced := [key for key in keys if key.endswith(f".{name}")]:
        return f"Did you mean {misplaced[0]}?"
    if top in sections:
        return suggest(name, [key for key in keys if key.startswith(f"{top}.")])
    return suggest(name, sections if isinstance(value, dict) else [*keys, *schema.model_fields])
