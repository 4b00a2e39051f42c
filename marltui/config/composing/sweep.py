"""Hydra's sweep syntax, spelled out into one config for each combination."""

import math
from collections.abc import Sequence
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, RangeSweep
from hydra.errors import HydraException

from marltui.config import limits
from marltui.config.checks.extras import check_installed
from marltui.config.composing.compose import compose
from marltui.config.reading.request import group_at
from marltui.config.schema import Config
from marltui.config.sections import catalog
from marltui.errors import UsageError


class Variant(NamedTuple):
    swept: list[str]
    """The overrides that tell it from the others."""
    config: Config


def expand(overrides: Sequence[str], file: Path | None = None) -> list[Variant]:
    """All are checked. The last override varies fastest, as in Hydra."""
    limits.check_overrides(overrides)
    parser = OverridesParser.create()
    axes = [alternatives(parser, text) for text in overrides]
    limits.check_sweep(math.prod(map(len, axes)))
    variants = []
    for chosen in product(*axes):
        swept = [text for text, axis in zip(chosen, axes, strict=True) if len(axis) > 1]
        try:
            check_installed(config := compose(chosen, file))
        except UsageError as error:
            raise refusal(swept, error) from None
        variants.append(Variant(swept, config))
    if any(each.config.launcher != variants[0].config.launcher for each in variants):
        raise UsageError("A sweep has one launcher, so its keys can't be swept.")
    return variants


def refusal(swept: Sequence[str], cause: object) -> UsageError:
    culprit = f", because of the run with {' '.join(swept)}" if swept else ""
    return UsageError(f"Nothing was started{culprit}.\n{cause}")


def alternatives(parser: OverridesParser, text: str) -> list[str]:
    try:
        override = parser.parse_overrides([text])[0]
    except HydraException:
        return [text]  # composing reads more than Hydra does, and explains the rest
    if not override.is_sweep_override():
        return [text]
    if not override.is_discrete_sweep():
        raise UsageError(f"{text} has no list of values. Use a,b or range(), or `marltui search`.")
    try:
        values = _values(override)
    except (HydraException, ValueError, ArithmeticError):
        values = []
    if not values:
        raise UsageError(f"{text} stands for no value.")
    return [f"{override.get_key_element()}={value}" for value in values]


def _values(override: Override) -> list[str]:
    sweep = override.value()
    if isinstance(sweep, Glob):
        if (group := group_at(override.package or override.key_or_group)) is None:
            raise UsageError(
                f"glob() picks options of a group, like task, and {override.key_or_group} is none."
            )
        return sweep.filter(catalog.options(group))
    if isinstance(sweep, RangeSweep):  # it may be too long to list, or even to count
        limits.check_sweep(sum(1 for _ in islice(sweep.range(), limits.MOST_RUNS + 1)))
    return list(override.sweep_string_iterator())
