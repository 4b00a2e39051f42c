"""Errors that reach the user as a few plain lines, each kind with its exit code."""

import difflib
import inspect
import re
import sysconfig
import traceback
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

MOST_CHOICES_LISTED = 10


class MarltuiError(Exception):
    """A run failed, or a command was refused."""

    exit_code = 1


class UsageError(MarltuiError):
    """Bad usage or config."""

    exit_code = 2


class PassingError(MarltuiError):
    """A fault that the next learner may not meet, so the run is restarted."""


class TimedOutError(MarltuiError):
    exit_code = 3


def suggest(wrong: object, choices: Iterable[str]) -> str:
    """A sentence that names the nearest right choice, or else lists the choices."""
    known = list(choices)
    # A choice also goes by its last part, so that `lr` finds `experiment.lr`.
    spellings = {name.replace("/", ".").rpartition(".")[2].lower(): name for name in known[::-1]}
    spellings |= {name.lower(): name for name in known}
    if "cuda" in known:
        spellings["gpu"] = "cuda"  # or it would be taken for a slip of `cpu`
    if nearest := difflib.get_close_matches(str(wrong).lower(), spellings, n=1, cutoff=0.55):
        return f"Did you mean {spellings[nearest[0]]}?"
    more = ", ..." if len(known) > MOST_CHOICES_LISTED else "."
    return f"Choose from: {', '.join(known[:MOST_CHOICES_LISTED])}{more}" if known else ""


def one_line(error: BaseException, with_place: bool = False) -> str:
    """An exception's cause, short enough for a status line. marltui's own errors name no place."""
    if isinstance(error, MarltuiError):
        return " ".join(str(error).split()) + (_place_in_users_code(error) if with_place else "")
    if isinstance(error, SystemExit):
        return f"The code called sys.exit({error.code!r})" + _place_in_users_code(error, True)
    if isinstance(error, SyntaxError) and error.filename:
        return f"SyntaxError: {error.msg} (at {Path(error.filename).name}, line {error.lineno})"
    first_line = str(error).strip().partition("\n")[0][:300]
    cause = f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
    return cause + _place_in_users_code(error, or_a_package=with_place)


def place_of(frame: traceback.FrameSummary) -> str:
    return f"(at {Path(frame.filename).name}, line {frame.lineno})"


def _place_in_users_code(error: BaseException, or_a_package: bool = False) -> str:
    """The file and line of the error. A fault at launch leaves no log with the traceback."""
    ours, installed = (str(Path(__file__).parent), "<"), tuple(sysconfig.get_paths().values())
    frames = [
        x for x in traceback.extract_tb(error.__traceback__) if not x.filename.startswith(ours)
    ]
    packaged = [x for x in frames if re.search("(site|dist)-packages", x.filename)]
    own = [x for x in frames if x not in packaged and not x.filename.startswith(installed)]
    if not own and (place := _place_of_subclass(error, (*ours, *installed))):
        return place
    return "".join(f" {place_of(x)}" for x in own[-1:] or packaged[: 1 if or_a_package else 0])


def _place_of_subclass(error: BaseException, libraries: tuple[str, ...]) -> str:
    """An inherited method may fail for what the user's subclass has left undone."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for kind in (type(x.f_locals["self"]) for x in reversed(frames) if "self" in x.f_locals):
        with suppress(OSError, TypeError):
            if not (file := inspect.getfile(kind)).startswith(libraries):
                line = inspect.getsourcelines(kind)[1]
                return f" (in {kind.__name__}, at {Path(file).name}, line {line})"
    return ""
