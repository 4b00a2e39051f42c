"""Adding runs to a sweep: only those that it lacks, and with its own code."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from marltui import formatting
from marltui.client.create import Draft
from marltui.client.inheritance import inherited
from marltui.client.origin import Origin
from marltui.client.sources import pin_once, with_pinned
from marltui.client.stored_config import origin_of
from marltui.client.sweep import enqueue, members_for
from marltui.config.composing.sweep import Variant, expand
from marltui.config.composing.validation import validate
from marltui.config.dotted import differing, flattened, key_of
from marltui.config.schema import Config
from marltui.config.secrets import with_secrets_hidden
from marltui.errors import UsageError, suggest
from marltui.processes import exclusively
from marltui.runs.home import add_sweep_folders, runs_of, sweep_names
from marltui.runs.run import Run
from marltui.runs.sources import find_source
from marltui.runs.trust import require_trust


class Appended(NamedTuple):
    runs: list[Run]
    notes: list[str]


class _Earlier(NamedTuple):
    run: Run
    config: Config

    @classmethod
    def of(cls, run: Run) -> "_Earlier":
        return cls(run, validate(with_secrets_hidden(run.launch_config())))


def append_to_sweep(
    sweep: str, overrides: Sequence[str], file: Path | None, new_code: bool = False
) -> Appended:
    if not (runs := runs_of(sweep)):
        raise UsageError(f"There is no sweep {sweep} to add to. {suggest(sweep, sweep_names())}")
    if any(x.study or x.command for x in (run.manifest() for run in runs)):
        raise UsageError(
            f"{sweep} is a trial, a search or a queue of exec, so it can't be added to."
        )
    with exclusively(runs[0].path):  # or two at once would both add the same run
        earlier = [*map(_Earlier.of, runs_of(sweep))]
        origins = _origins([each.run for each in earlier], file, new_code)
        with origins[0].as_it_was(origins[1:]):
            variants = _pinned_as(earlier, expand(overrides, file))
        fresh, notes = _new_among(variants, earlier, sweep)
        if not fresh:
            return Appended([], notes)
        drafts = [Draft(x.config, origin=_best_origin(x.config, origins)) for x in fresh]
        members = members_for(drafts, [_swept(each, overrides, earlier) for each in fresh])
        enqueue(sweep, runs := add_sweep_folders(sweep, len(members)), members)
        return Appended(runs, notes)


def _origins(runs: Sequence[Run], file: Path | None, new_code: bool) -> list[Origin]:
    """An origin for each copy of code, with the sweep's earliest first."""
    distinct: dict[tuple[str, ...], Origin] = {}
    for run in runs:
        origin = Origin.of(run, run.code.launched())
        distinct.setdefault(origin.code_key, origin)
    origins = [replace(each, new_code=new_code) for each in distinct.values()]
    require_trust([each.run for each in origins if each.run and each.taken])
    origins += filter(None, [origin_of(file, new_code)])
    return sorted(origins, key=lambda each: each.copy is None)


def _best_origin(config: Config, origins: Sequence[Origin]) -> Origin:
    return max(origins, key=lambda origin: len(origin.covered(config.plain())))


def _pinned_as(earlier: Sequence[_Earlier], variants: Sequence[Variant]) -> list[Variant]:
    """A source's name means the checkpoint that the sweep got, even if it has trained on since."""
    kept = [x for each in earlier for x in each.config.other_runs.values()]
    typed = {x for each in variants for x in each.config.other_runs.values()}
    same = {x: y for x in typed for y in reversed(kept) if y.startswith((f"{x}@", f"{x}+"))}
    configs = [with_pinned(each.config, same) for each in variants]
    pinned = {name: source.reference for name, source in pin_once(configs).items()}
    return [
        Variant(x.swept, with_pinned(y, pinned)) for x, y in zip(variants, configs, strict=True)
    ]


def _new_among(
    variants: Sequence[Variant], earlier: Sequence[_Earlier], sweep: str
) -> tuple[list[Variant], list[str]]:
    known = [(each, _settings(each.config)) for each in earlier]
    fresh: list[tuple[Variant, dict[str, Any]]] = []
    repeated, notes = [], []
    for variant in variants:
        sources = {key: find_source(x) for key, x in variant.config.other_runs.items()}
        settings = _settings(inherited(variant.config, sources)[0])
        gaps = {x.run.id: differing([settings, theirs]) for x, theirs in known}
        if twins := [name for name, keys in gaps.items() if not keys]:
            repeated.append(twins[0])
        elif all(settings != other for _, other in fresh):
            fresh.append((variant, settings))
            # It would be easy to give only the seeds, and to miss that the rest are the defaults.
            if keys := min(([x for x in y if x != "seed"] for y in gaps.values()), key=len):
                notes.append(f"New to {sweep}, besides any seed: {formatting.some(keys, most=6)}.")
    if repeated:
        names = formatting.some([*dict.fromkeys(repeated)])
        notes.insert(0, f"Left out, since {sweep} has them already: {names}.")
    return [variant for variant, _ in fresh], [*dict.fromkeys(notes)]


def _settings(config: Config) -> dict[str, Any]:
    """A source that was renamed is still the same, so only its pin counts."""
    pins = {key: x.rpartition("+")[2] for key, x in config.other_runs.items()}
    idle: Any = {"launcher": True, "tuned": True, "experiment": {"compile_env", "keep_undo_num"}}
    return flattened(config.model_dump(mode="json", exclude=idle)) | pins


def _swept(variant: Variant, overrides: Sequence[str], earlier: Sequence[_Earlier]) -> list[str]:
    """A single value tells a run from the others too, if they have others."""
    keys = {key_of(text) for each in earlier for text in each.run.manifest().swept}
    unequal = differing([_settings(variant.config), _settings(earlier[0].config)])
    keys |= {key.removesuffix(".name") for key in unequal}
    own = {key_of(text): text for text in variant.swept}
    typed = {key_of(text): text for text in overrides} | own
    return [text for key, text in typed.items() if key in keys or key in own]
