"""Pydantic's complaints, in the words of the config."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from marltui.config.sections.values import Section
from marltui.errors import suggest

MOST_PROBLEMS_SHOWN = 5
# Keys of the model in DiCo's own repository.
_DICO_KEYS = (
    "desired_snd", "probabilistic", "bootstrap_from_desired_snd", "process_shared",
    "use_action_loss", "action_loss_lr",
)  # fmt: skip
_DICO = (
    "For diversity control, use model=dico with model.desired_snd, model.tau and model.range_lr."
)


def explain(
    error: ValidationError,
    schema: type[Section],
    values: Mapping[str, Any],
    path: str,
    keys_elsewhere: Sequence[str],
) -> str:
    """`path` is where this section sits in the config, and is empty for the whole of it."""
    prefix = f"{path}." if path else ""
    lines = []
    for problem in error.errors():
        reason = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:  # a check on several keys together
            lines.append(reason if reason[0].isupper() or not path else f"In {path}, {reason}")
            continue
        name = str(problem["loc"][0])
        if name not in schema.model_fields:
            here = [prefix + key for key in schema.model_fields if key not in ("name", "declared")]
            if "kwargs" in schema.model_fields and isinstance(values.get("kwargs"), dict):
                here += [f"{prefix}kwargs.{key}" for key in values["kwargs"]]
            nearest = _nearest_key(name, values.get(name), here, keys_elsewhere, bool(path))
            nearest = _DICO if name in _DICO_KEYS else nearest
            lines.append(f"There is no setting {prefix}{name}. {nearest}")
        elif values.get(name) is None:
            lines.append(f"{prefix}{name} needs a value.")
        else:
            expected = schema.model_fields[name].description
            lines.append(_wrong_value(prefix + name, values[name], expected, problem, reason))
    return "\n".join(list(dict.fromkeys(lines))[:MOST_PROBLEMS_SHOWN])


def _nearest_key(
    name: str, value: object, here: Sequence[str], elsewhere: Sequence[str], in_section: bool
) -> str:
    if misplaced := [key for key in elsewhere if key.endswith(f".{name}")]:
        return f"Did you mean {misplaced[0]}?"
    return suggest(name, here if in_section or isinstance(value, dict) else [*elsewhere, *here])


def _wrong_value(
    key: str, value: object, expected: str | None, problem: ErrorDetails, reason: str
) -> str:
    setting = f"{key}={value if isinstance(value, str) else json.dumps(value, default=str)}"
    if expected:
        return f"{setting} should be {expected}."
    if problem["type"] == "literal_error":
        choices = re.findall(r"'(.*?)'", problem["ctx"]["expected"])
        return f"{setting} isn't a known value. {suggest(problem['input'], choices)}"
    if problem["type"] == "bool_type":
        return f"{setting} should be true or false."
    subject = setting if problem["input"] == value else f"In {setting}, {problem['input']!r}"
    ending = "" if reason[-1] in ".?" else "."
    return f"{subject} {reason.removeprefix('Input ').removeprefix('List ')}{ending}"
