"""Pinning the other runs that a config names, so that their names can't come to mean others."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from marltui.client.inheritance import like_its_sources
from marltui.config.dotted import key_of
from marltui.config.schema import Config
from marltui.errors import MarltuiError, UsageError
from marltui.runs.run import Run
from marltui.runs.sources import Source, find_source, find_typed_source
from marltui.runs.trust import require_trust


def keep_sources(config: Config, run: Run, keeper: Path | None) -> Config:
    """Give a new run its own links to them. Those of a fork are in there already."""
    sources = {key: _found(key, x, keeper) for key, x in config.other_runs.items()}
    for source in sources.values():
        if not source.run.path.is_relative_to(run.path):
            source.keep_in(run.path)
    config = like_its_sources(run, config, sources)
    return _with_references(config, {key: x.reference for key, x in sources.items()})


def pin_once(configs: Sequence[Config], keeper: Path | None = None) -> dict[str, Source]:
    """By reference. All runs of a sweep get the same checkpoint of a run that trains on."""
    keys = {x: key for config in configs for key, x in sorted(config.other_runs.items())}
    plays = {x for config in configs for x in config.plays.values()}
    return {x: _found(key, x, keeper, plays=x in plays) for x, key in keys.items()}


def with_pinned(config: Config, pinned: Mapping[str, str]) -> Config:
    """`pinned` has the references that take the place of those that were typed."""
    return _with_references(config, {k: pinned.get(x, x) for k, x in config.other_runs.items()})


def pin_overrides(overrides: Sequence[str], config: Config, keeper: Path) -> list[str]:
    """For a run that exists. `config` is its own, with these overrides."""
    typed = [key_of(text) for text in overrides]
    pinned = {
        key: _found(key, reference, keeper, typed=True).reference
        for key, reference in config.other_runs.items()
        if any(f"{key}.".startswith(f"{each}.") for each in typed)
    }
    others = [text for text in overrides if key_of(text) not in pinned]
    return [*others, *(f"{key}='{reference}'" for key, reference in pinned.items())]


def _found(
    key: str, reference: str, keeper: Path | None, typed: bool = False, plays: bool = False
) -> Source:
    try:
        find = find_typed_source if typed else find_source
        source = find(reference, keeper)
    except MarltuiError as error:
        raise UsageError(f"{key}={reference}: {error}") from None
    if plays or key.endswith(".plays"):  # `init_from` reads only weights
        require_trust([source.run])
    return source


def _with_references(config: Config, references: Mapping[str, str]) -> Config:
    """The config isn't composed again, and so still knows which keys the user gave."""

    def among(prefix: str) -> dict[str, str]:
        keys = [key for key in ("init_from", "plays") if prefix + key in references]
        return {key: references[prefix + key] for key in keys}

    groups = {k: x.model_copy(update=among(f"groups.{k}.")) for k, x in config.groups.items()}
    return config.model_copy(update={**among(""), "groups": groups})
