"""Numbers and text as people read them, shared by the command line and the dashboard."""

import math
import re
import time
from collections.abc import Sequence

_ESCAPES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)
_BREAKS = re.compile(r"\r\n|[\t-\r\x1c-\x1e\x85\u2028\u2029]")
# These characters reverse the rest of a line, or can't be encoded.
_UNRULY = re.compile(r"[\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def number(value: float) -> str:
    """Three significant digits in at most seven characters."""
    size = abs(value)
    if value == 0:
        return "0"
    if not math.isfinite(value):
        return str(value)
    if size < 0.001 or size >= 999.5e9:
        mantissa, exponent = f"{value:.1e}".split("e")
        return f"{mantissa.removesuffix('.0')}e{int(exponent)}"
    for scale, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size >= 0.9995 * scale:
            return f"{value / scale:.3g}{suffix}"
    return f"{value:.3g}" if size >= 0.1 else f"{value:.2g}"


def memory(n_bytes: float) -> str:
    if n_bytes < 10 * 2**20:
        return f"{n_bytes / 2**20:.2g} MiB"
    return f"{n_bytes / 2**30:.1f} GiB" if n_bytes >= 2**30 else f"{n_bytes / 2**20:.0f} MiB"


def speed(fps: float) -> str:
    return f"{fps:,.0f} fps" if fps >= 10 else f"{fps:.1f} fps"


def duration(seconds: float) -> str:
    minutes, hours = int(seconds // 60), int(seconds // 3600)
    if hours >= 48:
        return f"{hours // 24}d {hours % 24}h"
    if hours:
        return f"{hours}h {minutes % 60}m"
    return f"{minutes}m" if minutes else f"{int(seconds)}s"


def date(seconds: float) -> str:
    return time.strftime("%F %H:%M", time.localtime(seconds)) if seconds else ""


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if names[most:] else ""
    return ", ".join(names[:most]) + more


def sharing(setting: bool | str | list[list[str]]) -> str:
    if isinstance(setting, str):
        return setting
    if isinstance(setting, bool):
        return "shared" if setting else "unshared"
    return "/".join(",".join(block) for block in setting)


def printable(text: str) -> str:
    """Text from a log or an error, without the codes that a terminal would act on."""
    return _ESCAPES.sub("", text)


def single_line(text: str) -> str:
    """Any text, made safe for a row. A space takes the place of each break or tab."""
    if text.isprintable():
        return text
    return _UNRULY.sub("", printable(_BREAKS.sub(" ", text)))
