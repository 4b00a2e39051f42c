"""The defaults that depend on the algorithm and the task. `conf/tuned.yaml` has the rules."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from marltui.config import catalog
from marltui.config.declaration import declaration_in, with_defaults
from marltui.config.dotted import as_override, flattened
from marltui.config.request import Request, group_at
from marltui.config.schema import Config


def choose(defaults: Mapping[str, Any], request: Request) -> dict[str, Any]:
    """By key, what the rules set and the user doesn't."""
    given = dict(request.values)
    # A run's stored config gives every key of its day, and must not pick up those of a later one.
    n_given = sum(key.startswith("experiment.") for key in given)
    asked = given.get("tuned", n_given < len(defaults["experiment"]) / 2)
    if asked is not True or request.choices.get("experiment", "default") != "default":
        return {}
    algorithm = with_defaults(
        {"name": request.choices.get("algorithm", defaults["algorithm"]["name"])}
    )
    declared = declaration_in(algorithm)
    assert declared is not None, "`with_defaults` refuses an unknown name"
    models = (x for place, x in request.choices.items() if group_at(place) == "model")
    run = {
        "algorithm": [declared.base or ""],
        "task": [defaults["task"]["name"]],
        "models": [*models],
    }
    chosen: dict[str, Any] = {}
    for rule in catalog.read_file("tuned"):
        if all(
            _matches(name, rule.get(key, ["*"])) for key, names in run.items() for name in names
        ):
            chosen |= flattened(rule["set"])
    present = flattened({**defaults, "algorithm": algorithm})
    # A user's class has its own defaults for the keys that it declares.
    theirs = {*given, *(f"algorithm.{key}" for key in declared.own if "declared" in algorithm)}
    return {k: x for k, x in chosen.items() if present.get(k, x) != x and k not in theirs}


def without_stale(
    defaults: Mapping[str, Any], request: Request, in_file: Callable[[], Request]
) -> Request:
    """A stored config was tuned for its own algorithm, task and models.

    With others, only what its user had set stays, and the rules choose the rest afresh.
    """
    earlier = dict(request.values).get("tuned")
    if not (earlier and isinstance(earlier, list)):
        return request
    stored, usual = in_file(), flattened(defaults)
    if all(stored.choices.get(k) == x for k, x in request.choices.items() if k != "launcher"):
        return request

    def is_users(key: str, value: Any) -> bool:
        is_default = key == "tuned" or (key in usual and usual[key] == value)
        return not is_default and f"{key}={as_override(value)}" not in earlier

    # The overrides come last, and may repeat a default.
    unmatched = list(stored.values)
    values = []
    for pair in request.values:
        if is_stored := pair in unmatched:
            unmatched.remove(pair)
        if not is_stored or is_users(*pair):
            values.append(pair)
    return Request(request.choices, values)


def record(config: Config, chosen: Mapping[str, Any]) -> list[str]:
    """As overrides. A config that is launched again keeps those of its own that still hold."""
    held = {f"{key}={as_override(x)}" for key, x in flattened(config.plain()).items()}
    earlier = config.tuned if isinstance(config.tuned, list) else []
    return [
        x for x in (*earlier, *(f"{k}={as_override(x)}" for k, x in chosen.items())) if x in held
    ]


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
