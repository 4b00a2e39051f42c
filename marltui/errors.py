"""Errors that reach the user as a few plain lines, each kind with its exit code."""

import difflib
from collections.abc import Iterable

MOST_CHOICES_LISTED = 8


class MarltuiError(Exception):
    """A run failed, or a command was refused."""

    exit_code = 1


class UsageError(MarltuiError):
    """Bad usage or config."""

    exit_code = 2


class TimedOutError(MarltuiError):
    exit_code = 3


def suggest(wrong: object, choices: Iterable[str]) -> str:
    """A sentence that names the nearest right choice, or else lists the choices."""
    known = list(choices)
    # A choice also goes by its last part, so that `lr` finds `experiment.lr`.
    spellings = {name.replace("/", ".").rpartition(".")[2].lower(): name for name in known}
    spellings |= {name.lower(): name for name in known}
    cutoff = 0.6 if len(known) <= MOST_CHOICES_LISTED else 0.0
    if nearest := difflib.get_close_matches(str(wrong).lower(), spellings, n=1, cutoff=cutoff):
        return f"Did you mean {spellings[nearest[0]]}?"
    return f"Choose from: {', '.join(known)}." if known else ""


def one_line(error: BaseException) -> str:
    """An exception's cause, short enough for a status line."""
    if isinstance(error, MarltuiError):
        return " ".join(str(error).split())
    first_line = str(error).strip().partition("\n")[0][:300]
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
