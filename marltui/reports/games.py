"""Which runs play the same game. Only those are ranked together, in one column and one panel."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from marltui.config.dotted import changes_the_game, flattened, shown
from marltui.errors import MarltuiError, UsageError, suggest
from marltui.reports.samples import Sample
from marltui.reports.variants import Settings, last_part


class Games(NamedTuple):
    samples: list[Sample]
    names: set[str]
    """The tasks' names, without settings."""
    keys: list[str]
    """The whole keys of the settings that follow those names."""


def into_games(samples: Sequence[Sample], frames: int | None, by: str | None) -> Games:
    """Extend each sample's `task` by the settings in which its game differs from the others'.

    Those settings, and the whole key `by`, no longer tell variants apart. A task setting that an
    evaluation overrode is always named.
    """
    samples = [x._replace(task=x.evaluated_with.get("task.name", x.task)) for x in samples]
    reached = [_as_scored(sample, frames) for sample in samples]
    values = defaultdict[tuple[str, str], set[str]](set)
    for key in dict.fromkeys(key for settings in reached for key in settings):
        if (changes_the_game(key) and key != "task.name") or key == "eval":
            for sample, settings in zip(samples, reached, strict=True):
                # Other keys are missing only from an imported run's config.
                if key in settings or key.startswith("task.kwargs."):
                    values[sample.task, key].add(shown(settings, key))
    overridden = {(x.task, key) for x in samples for key in _overridden(x.evaluated_with)}
    parting = [x for x, found in values.items() if len(found) > 1 or x in overridden]
    parting = [x for x in parting if x[1] != "task.kwargs"]  # an empty one is a key of its own
    split = []
    for sample, settings in zip(samples, reached, strict=True):
        own = [key for task, key in parting if task == sample.task]
        keys = dict.fromkeys([*own, *filter(None, [by])])
        words = [f"{last_part(key)}={shown(settings, key)}" for key in keys if key in settings]
        # What a run was trained on still tells its variant, if it is evaluated on something else.
        moved = {*keys, "task.kwargs"} - sample.evaluated_with.keys() - {"task.name"}
        kept = {key: x for key, x in sample.settings.items() if key not in moved}
        if "task.name" in sample.evaluated_with:
            kept["trained_on"] = kept["task.name"]
        own_words = (f"{key}={sample.settings.get(key)}" for key in keys if key in moved)
        kept["task.name"] = " ".join([kept["task.name"], *own_words])
        part = (
            words[-1]
            if by and by in settings and by not in own and not changes_the_game(by)
            else ""
        )
        task = " ".join([sample.task, *words])
        split.append(sample._replace(task=task, settings=kept, part=part))
    named = dict.fromkeys([*(key for _, key in parting), *filter(None, [by])])
    return Games(split, {sample.task for sample in samples}, list(named))


def _as_scored(sample: Sample, frames: int | None) -> Settings:
    """An evaluation on another task keeps none of the settings of the task that was trained on."""
    trained = {**sample.settings, **sample.task_at(frames or sample.frames)}
    if "task.name" in sample.evaluated_with:
        trained = {key: x for key, x in trained.items() if not key.startswith("task.")}
    return {**trained, **sample.evaluated_with}


def _overridden(settings: Settings) -> list[str]:
    """An evaluation on another task stores all of its settings. The name implies the defaults."""
    usual = _defaults_of(settings["task.name"]) if "task.name" in settings else {}
    return [key for key, x in settings.items() if key not in usual or usual[key] != x]


@cache
def _defaults_of(task: str) -> Settings:
    from marltui.config.composing.compose import compose  # brings Hydra

    try:
        return flattened(compose([f"task={task}"]).plain())
    except MarltuiError:  # the user's own task has none
        return {}


def whole_key(typed: str, samples: Sequence[Sample]) -> str:
    """The whole key for a key's end, or for the name of a section like `algorithm`."""
    keys = dict.fromkeys(key for x in samples for key in (*x.settings, *x.evaluated_with))
    exact = [key for key in keys if key in (typed, f"{typed}.name")]
    if len(found := exact or [key for key in keys if key.endswith(f".{typed}")]) == 1:
        return found[0]
    hint = f"It could be {' or '.join(found)}." if found else suggest(typed, keys)
    raise UsageError(f"--by {typed} names no single setting of these runs. {hint}")
