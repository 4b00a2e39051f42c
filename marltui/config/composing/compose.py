"""Put a config together: the defaults first, then a file's values, then the overrides."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from marltui.config import limits, live
from marltui.config.code import code_in, require_file
from marltui.config.commands import Set
from marltui.config.composing import tuning
from marltui.config.composing.validation import validate
from marltui.config.reading.files import read_file
from marltui.config.reading.request import read_overrides
from marltui.config.schema import Config
from marltui.config.secrets import with_secrets_hidden
from marltui.config.sections import catalog
from marltui.config.sections.anneal import Anneal
from marltui.errors import UsageError

_FOR_EVALUATION = re.compile(
    r"task(\..+)?|groups\..+\.plays|experiment\.evaluation_deterministic_actions"
)


def compose(overrides: Sequence[str] = (), file: Path | None = None) -> Config:
    overrides, file = _with_recipe(overrides, file)
    request = read_file(file, overrides) if file else read_overrides(overrides)
    defaults = catalog.defaults(request.choices)
    # Validation fills in the options of groups and layers.
    nested = [(x, {"name": y}) for x, y in sorted(request.choices.items()) if x not in defaults]
    if file:
        request = tuning.without_stale(defaults, request, lambda: read_file(file, []))
    tuned = tuning.choose(defaults, request)
    config = _with_values(defaults, [*nested, *tuned.items(), *request.values])
    if config.task.score and "experiment.score" not in dict(request.values):
        config = config.with_experiment(score=config.task.score)
    config = config.model_copy(
        update={
            "tuned": tuning.record(config, tuned),
            "anneal": [
                _checked(config, each, f"anneal.{n}") for n, each in enumerate(config.anneal)
            ],
        }
    )
    for key, reference in code_in(config.plain()).items():
        require_file(key, reference)
    for n, entry in enumerate(config.schedule):  # or a fault would wait for its iteration
        if isinstance(command := entry.command, Set):
            try:
                set_live(config, command)
            except UsageError as error:
                raise UsageError(f"In schedule.{n}: {error}") from None
    return config.composed_from(key for key, _ in request.values)


def amend(stored: Mapping[str, Any], overrides: Sequence[str], *, forking: bool = False) -> Config:
    """A run's stored config, with the overrides that it is resumed or forked with."""
    request = read_overrides(overrides)
    for key in [*request.choices, *(key for key, _ in request.values)]:
        if key in request.choices or not live.can_fork(key, stored):
            raise UsageError(f"{key} can't change once a run has started. Launch a new run.")
        if not (forking or live.can_resume(key, stored)):
            raise UsageError(f"{key} can't change once a run has started. Use `marltui fork`.")
    return with_settings(stored, dict(request.values), group=None)


def set_live(present: Config, command: Set) -> Config:
    stored = present.model_dump(mode="json", exclude={"schedule"})  # which may be long
    config = with_settings(stored, command.values, command.group)
    for key in command.values:
        if not live.is_live(key, stored):
            raise UsageError(f"{key} isn't a setting that can change live.")
    return config.model_copy(update={"schedule": present.schedule})


def with_settings(
    stored: Mapping[str, Any], values: Mapping[str, Any], group: str | None
) -> Config:
    """With values that hold for one group, or for all, also those that had their own."""
    placed = [(at, x) for key, x in values.items() for at in live.places_of(key, group, stored)]
    return _with_values(stored, placed)


def with_keys(stored: Mapping[str, Any], values: Mapping[str, Any]) -> Config:
    """Each at just the place that it names."""
    return _with_values(stored, values.items())


def for_evaluation(stored: Mapping[str, Any], overrides: Sequence[str]) -> Config:
    """On another task, or against other players. The rest has no bearing on how a policy acts."""
    request = read_overrides(overrides)
    for key in [*request.choices, *(key for key, _ in request.values)]:
        if not _FOR_EVALUATION.fullmatch(key):
            raise UsageError(f"An evaluation takes task.KEY and groups.G.plays, and not {key}.")
    chosen = [(place, {"name": option}) for place, option in request.choices.items()]
    config = _with_values(stored, [*chosen, *request.values])
    for key, reference in code_in(config.plain()).items():
        if reference != code_in(stored).get(key):
            require_file(key, reference)
    return config


def _with_recipe(overrides: Sequence[str], file: Path | None) -> tuple[list[str], Path | None]:
    """`recipe=NAME` stands for one of marltui's own config files."""
    others = [text for text in overrides if not text.startswith("recipe=")]
    if not (named := [text for text in overrides if text not in others]):
        return others, file
    if file is not None:
        raise UsageError(f"{named[-1]} is a config file itself, so it can't go with --config.")
    name = catalog.find_option("recipe", named[-1].removeprefix("recipe="))
    return others, catalog.CONF / "recipe" / f"{name}.yaml"


def _checked(config: Config, curve: Anneal, place: str) -> Anneal:
    """With its end filled in. What holds at both ends of a curve holds between them."""
    length = config.iterations_left(0, 0) * config.frames_per_iteration
    try:
        live.places_of(curve.key, curve.group or "", config.plain())
    except UsageError:
        raise UsageError(f"In {place}: {curve.key} isn't one of a group's numbers.") from None
    try:
        set_live(config, Set(values={curve.key: curve.to}, group=curve.group))
    except UsageError as error:
        raise UsageError(f"In {place}: {error}") from None
    if curve.end is None and curve.start >= length:
        raise UsageError(f"In {place}: the run ends at frame {length}, before it starts.")
    curve = curve.model_copy(update={"end": curve.end or length})
    alone = config.model_copy(update={"anneal": [curve]})
    if not any(alone.annealed(group, 0) for group in (curve.group or "", *config.groups)):
        raise UsageError(f"In {place}: {curve.key} has no real number to start from.")
    return curve


def _with_values(config: Mapping[str, Any], values: Iterable[tuple[str, Any]]) -> Config:
    """Unknown keys get in here, so that none needs a `+`. The schema then refuses them by name."""
    plain: Any = copy.deepcopy(config)
    key = "the config"
    try:
        for key, value in values:
            _put(plain, live.path_of(key), copy.deepcopy(value))
        if "${" in str(plain):  # OmegaConf takes a hundred times as long as the rest
            limits.check_interpolations(plain)
            plain = OmegaConf.to_container(OmegaConf.create(plain), resolve=True)
    except (OmegaConfBaseException, ValueError, TypeError, IndexError, RecursionError) as error:
        where = getattr(error, "full_key", None) or key
        raise UsageError(f"Can't set {where}: {str(error).splitlines()[0]}.") from None
    return validate(with_secrets_hidden(plain))


def _put(node: Any, path: Sequence[str], value: Any) -> None:
    at: Any = int(path[0]) if isinstance(node, list) else path[0]
    if len(path) > 1:
        inner = node[at] if isinstance(node, list) else node.get(at)
        _put(inner := inner if isinstance(inner, dict | list) else {}, path[1:], value)
        value = inner
    node[at] = value
