"""Each algorithm's own defaults, which are in `conf/algorithms.yaml`."""

from collections.abc import Callable, Mapping
from typing import Any

from marltui.config.dotted import as_override, flattened
from marltui.config.reading.request import Request, group_at
from marltui.config.schema import Config
from marltui.config.sections import catalog
from marltui.config.sections.declaration import declaration_in, with_defaults
from marltui.config.sections.experiment import PER_GROUP

SHARING = "experiment.share_policy_params"


def choose(defaults: Mapping[str, Any], request: Request) -> dict[str, Any]:
    """By key, what the algorithms' defaults set and the user doesn't."""
    given = dict(request.values)
    asked = given.get("tuned", defaults["tuned"])
    if asked is not True or request.choices.get("experiment", "default") != "default":
        return {}
    for_the_run = {k: x for k, x in _of_its_algorithm(defaults).items() if k not in given}
    chosen = dict(for_the_run)
    for place in request.choices:
        if place.startswith("groups.") and group_at(place) == "algorithm":
            chosen |= _for_group(place.removesuffix(".algorithm"), defaults, request, for_the_run)
    return chosen


def _of_its_algorithm(defaults: Mapping[str, Any]) -> dict[str, Any]:
    """What the algorithm's own defaults change in these. Keys that its models lack are left out."""
    algorithm = with_defaults(defaults["algorithm"])
    declared = declaration_in(algorithm)
    assert declared is not None, "`with_defaults` refuses an unknown name"
    chosen = catalog.read_file("algorithms")[declared.base or "any"]
    present = flattened({**defaults, "algorithm": algorithm})
    # A user's class has its own defaults for the keys that it declares.
    theirs = {f"algorithm.{key}" for key in declared.own}
    return {k: x for k, x in chosen.items() if present.get(k, x) != x and k not in theirs}


def _for_group(
    group: str, defaults: Mapping[str, Any], request: Request, for_the_run: Mapping[str, Any]
) -> dict[str, Any]:
    """What a run of the group's own algorithm would get, where the group wouldn't inherit that.

    `group` is like `groups.red`. A value that the user gives for the whole run holds for it too.
    """
    choices = request.choices
    own = [x for x in ("algorithm", "model", "critic_model") if f"{group}.{x}" in choices]
    defaults = {**defaults, **{x: catalog.section(x, choices[f"{group}.{x}"]) for x in own}}
    usual, wanted = flattened(defaults), _of_its_algorithm(defaults)
    given, chosen = dict(request.values), dict[str, Any]()
    for key in wanted | dict(for_the_run):
        section, _, name = key.partition(".")
        place = f"{group}.{name if section == 'experiment' else key}"
        if given.get(place) is not None or (section == "experiment" and name not in PER_GROUP):
            continue
        if section in own:
            chosen |= {place: wanted[key]} if key in wanted else {}
        elif key not in given and wanted.get(key, usual[key]) != for_the_run.get(key, usual[key]):
            chosen[place] = wanted.get(key, usual[key])
    if SHARING in wanted.keys() - for_the_run.keys() and not any(SHARING in x for x in given):
        chosen[f"{SHARING}.{group.removeprefix('groups.')}"] = wanted[SHARING]
    if chosen.get(critic_lr := f"{group}.critic_lr", 0) is None:  # which would inherit the run's
        chosen[critic_lr] = (usual | wanted | given)["experiment.lr"]
    return chosen


def without_stale(
    defaults: Mapping[str, Any], request: Request, in_file: Callable[[], Request]
) -> Request:
    """A stored config has the defaults of the algorithm and the models that it was launched with.

    With other choices, only what its user had set stays, and the rest is chosen afresh.
    """
    earlier = dict(request.values).get("tuned")
    if not (earlier and isinstance(earlier, list)):
        return request
    stored, usual = in_file(), flattened(defaults)
    if all(stored.choices.get(k) == x for k, x in request.choices.items() if k != "launcher"):
        return request

    def is_users(key: str, value: Any) -> bool:
        is_default = key == "tuned" or (key in usual and usual[key] == value)
        is_inherited = key.startswith("groups.") and value is None and key.count(".") == 2
        return not (is_default or is_inherited or f"{key}={as_override(value)}" in earlier)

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
