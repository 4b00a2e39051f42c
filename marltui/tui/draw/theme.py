"""What each role looks like, in each theme, and which theme a terminal gets."""

import os
from functools import lru_cache
from typing import NamedTuple

from rich.style import Style

GROUP_COLOURS = 8


class Theme(NamedTuple):
    name: str
    colour_system: str | None
    """Rich's name for the terminal's colour system, or None where there is to be no colour."""

    def style(self, role: str) -> Style:
        """A role is words, of which the later win: those of `_ROLES`, or Rich's own."""
        return _style(self.name, role)


def _indexed(groups: tuple[int, ...], **colours: int) -> dict[str, str]:
    """Roles from the 256 colours that nearly every terminal has, which take the fewest bytes."""
    roles = {role: f"color({number})" for role, number in colours.items()}
    roles |= {role: f"on {roles[role]}" for role in ("page", "bar", "cursor")}
    return roles | {f"group{n}": f"color({number})" for n, number in enumerate(groups)}


_BASIC_GROUPS = ("cyan", "magenta", "bright_blue", "yellow", "green", "red", "blue", "default")
_ROLES = {
    "dark": _indexed(
        (75, 215, 177, 80, 211, 149, 147, 180),
        page=234, bar=236, cursor=238, text=253, muted=246, faint=240,
        accent=111, good=114, warn=221, bad=203,
    ),
    "light": _indexed(
        (26, 166, 91, 30, 162, 64, 61, 94),
        page=231, bar=254, cursor=189, text=235, muted=242, faint=249,
        accent=25, good=28, warn=130, bad=160,
    ),
    # The terminal's own 16 colours and background, whether that is light or dark.
    "terminal": {
        "cursor": "default not dim reverse", "muted": "default", "faint": "default dim",
        "accent": "cyan", "good": "green", "warn": "yellow", "bad": "red",
        **{f"group{n}": colour for n, colour in enumerate(_BASIC_GROUPS)},
    },
    "mono": {"cursor": "not dim reverse", "faint": "dim", "accent": "bold", "bad": "bold"},
}  # fmt: skip


@lru_cache(maxsize=8192)
def _style(theme: str, role: str) -> Style:
    roles = _ROLES[theme]
    words = (
        roles.get(word, "") if word in _ROLES["dark"] else word
        for word in f"text page {role}".split()
    )
    return Style.parse(" ".join(words).strip() or "none")


def themes_for(colour_system: str | None, no_colour: bool) -> list[Theme]:
    """The themes that the terminal can show, beginning with the one to start in."""
    if no_colour or colour_system is None:
        return [Theme("mono", None)]
    if colour_system == "standard":
        return [Theme("terminal", colour_system)]
    # Some terminals name their background's colour there: 7 and 15 are the whites.
    pale = os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15")
    first = os.environ.get("MARLTUI_THEME") or ("light" if pale else "dark")
    names = sorted(("dark", "light", "terminal"), key=lambda name: name != first)
    return [Theme(name, colour_system) for name in names]


def series_role(position: int) -> str:
    """The colour of a run or another thing that isn't a group. The first groups' come last."""
    return group_role(position + 2)


def group_role(position: int) -> str:
    return f"group{position % GROUP_COLOURS}"
