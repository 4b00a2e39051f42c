"""The ranges of a search, in Hydra's syntax, from the command line or a config file."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override
from hydra.errors import HydraException

from marltui.config import limits
from marltui.config.composing.sweep import alternatives
from marltui.config.reading.files import read_file, sweeper_params
from marltui.errors import UsageError

_LOOKS_LIKE_ONE = re.compile(
    r"\s*(interval|tag|int|float|choice|range|glob|(log_?)?uniform|randint)\(.*"
)


class Range(NamedTuple):
    key: str
    choices: tuple[str, ...] = ()
    """As an override spells them. With none, it is an interval."""
    low: float = 0.0
    high: float = 0.0
    log: bool = False
    whole: bool = False

    @property
    def extremes(self) -> Sequence[object]:
        return self.choices or (self.low, self.high)


def split_ranges(overrides: Sequence[str]) -> tuple[list[Range], list[str]]:
    """Also returns the overrides that are plain. Of two for one key, the later holds."""
    limits.check_overrides(overrides)
    parser, ranges, plain = OverridesParser.create(), dict[str, Range](), []
    for text in overrides:
        key, _, value = text.lstrip("+").partition("=")
        ranges.pop(key, None)
        try:
            override = parser.parse_overrides([text])[0]
        except HydraException as error:
            if _LOOKS_LIKE_ONE.fullmatch(value):
                cause = str(error).partition("\n")[0]
                raise UsageError(f"Can't read the range {text}: {cause}") from None
            plain.append(text)
            continue
        if override.is_interval_sweep():
            ranges[key] = _interval(key, override, text)
        elif override.is_sweep_override():
            choices = (each.partition("=")[2] for each in alternatives(parser, text))
            ranges[key] = Range(key, tuple(dict.fromkeys(choices)))
        else:
            plain.append(text)
    return list(ranges.values()), plain


def ranges_in(file: Path) -> list[str]:
    """As overrides: those under `hydra.sweeper.params`, and any value that is written as one."""
    values = ((key, x) for key, x in read_file(file, []).values if isinstance(x, str))
    inline = [f"{key}={x}" for key, x in values if _LOOKS_LIKE_ONE.fullmatch(x)]
    return [*inline, *sweeper_params(file)]


def _interval(key: str, override: Override, text: str) -> Range:
    sweep = override.value()
    assert isinstance(sweep, IntervalSweep)
    low, high = sweep.start or 0, sweep.end or 0
    if unknown := sweep.tags - {"log"}:
        raise UsageError(f"{text} has the tag {min(unknown)}. The only one is log.")
    if not (math.isfinite(high - low) and low < high):
        raise UsageError(f"{text} has to go from a finite number to a higher one.")
    if sweep.tags and low <= 0:
        raise UsageError(f"{text} is on a log scale, so it has to start above 0.")
    return Range(key, (), low, high, bool(sweep.tags), isinstance(sweep.start, int))
