"""Numbers and text as people read them, shared by the command line and the dashboard."""

import math
import re
import time

_ESCAPES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)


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


def sharing(setting: bool | str | list[list[str]]) -> str:
    if isinstance(setting, str):
        return setting
    if isinstance(setting, bool):
        return "shared" if setting else "unshared"
    return "/".join(",".join(block) for block in setting)


def printable(text: str) -> str:
    """Text from a log or an error, without the codes that a terminal would act on."""
    return _ESCAPES.sub("", text)
