"""What a viewer knows of an algorithm's class, which it can't import.

A built-in one has a `Spec`. The user's own is described once, at launch, by a process
that does import it, and the run's config keeps the answer as `algorithm.declared`.
"""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import create_model

from marltui.config.code import MIRROR, file_of, mirrored, require_file
from marltui.config.sections import catalog
from marltui.config.sections.algorithms import ALGORITHMS, Settings
from marltui.config.sections.values import Section, When, code_name
from marltui.errors import MarltuiError, UsageError
from marltui.processes import run_job

TRAITS = ("on_policy", "centralised", "takes_continuous", "takes_discrete")


class Declaration(Section):
    on_policy: bool
    centralised: bool
    takes_continuous: bool
    takes_discrete: bool
    base: str | None
    """The built-in algorithm whose keys it has."""
    own: list[str]
    """The keys that it adds or redefines. Only the learner can check their values."""
    live: list[str]
    fixed: list[str]


class AlgorithmConfig(Section):
    """`schema_for` adds each algorithm's settings."""

    name: str
    """A built-in algorithm's, or the place of the user's class."""

    @property
    def declaration(self) -> Declaration:
        return getattr(self, "declared", None) or _built_in(self.name)

    @property
    def label(self) -> str:
        return code_name(self.name)

    @property
    def values(self) -> dict[str, Any]:
        return self.model_dump(exclude={"name", "declared"})


def declaration_in(section: Mapping[str, Any]) -> Declaration | None:
    """Of a stored config's section. None for an imported run's algorithm that marltui lacks."""
    if declared := section.get("declared"):
        return Declaration.model_validate(declared)
    return _built_in(section["name"]) if section.get("name") in ALGORITHMS else None


def with_defaults(section: Mapping[str, Any]) -> dict[str, Any]:
    name = section.get("name")
    if not isinstance(name, str) or ":" not in name:
        return catalog.read_option("algorithm", name) | dict(section)
    values = dict(section) if "declared" in section else _described(name) | dict(section)
    base = values["declared"]["base"]
    return (catalog.read_option("algorithm", base) if base else {}) | values


def schema_for(section: Mapping[str, Any]) -> type[AlgorithmConfig]:
    declaration = declaration_in(section)
    assert declaration is not None, "`with_defaults` refuses an unknown name"
    return _schema(declaration.base, tuple(declaration.own), "declared" in section)


@cache
def _schema(base: str | None, own: tuple[str, ...], users: bool) -> type[AlgorithmConfig]:
    fields: dict[str, Any] = dict.fromkeys(own, (Any, ...))
    fields |= {"declared": (Declaration, ...)} if users else {}
    bases: Any = (ALGORITHMS[base].settings if base else Settings, AlgorithmConfig)
    schema: type[AlgorithmConfig] = create_model("AlgorithmConfig", __base__=bases, **fields)
    return schema


def declare(
    traits: object, settings: type[Settings], base: str | None, own: list[str]
) -> Declaration:
    """`traits` is a built-in algorithm's `Spec`, or the user's class."""
    marks = settings.marks()
    return Declaration(
        **{trait: getattr(traits, trait) for trait in TRAITS},
        base=base,
        own=own,
        live=[key for key, when in marks.items() if when is When.ALWAYS],
        fixed=[key for key, when in marks.items() if when is When.NEVER],
    )


@cache
def _built_in(name: str) -> Declaration:
    return declare(ALGORITHMS[name], ALGORITHMS[name].settings, name, [])


def _described(code: str) -> dict[str, Any]:
    require_file("algorithm", code)
    version = mirrored(file).stat().st_mtime_ns if (file := file_of(code)) else Path.cwd()
    return _ask(code, (version, os.environ.get(MIRROR) or None))


@cache
def _ask(code: str, _version: object) -> dict[str, Any]:
    """Once for all of a sweep's runs, since it takes as long as importing torch."""
    try:
        described: dict[str, Any] = run_job("describe:describe", code=code)
    except MarltuiError as error:
        raise UsageError(f"algorithm={code} can't be loaded. {error}") from None
    return described
