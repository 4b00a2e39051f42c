"""Answers go out on stdout, as a JSON object a line."""

import json
import os
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TextIO

from marltui.errors import one_line


def answer(work: Callable[[], dict[str, Any]]) -> None:
    """Tells what `work` returns, or else an `error`."""
    _own_stdout()
    try:
        result = work()
    except Exception as error:
        traceback.print_exc()
        result = {"error": one_line(error)}
    tell(result)


def tell(values: dict[str, Any]) -> None:
    with suppress(BrokenPipeError):  # a run that has ended still gets its last episode
        print(json.dumps(values), file=_own_stdout())


@cache
def _own_stdout() -> TextIO:
    own = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a simulator prints must stay out of the answers
    return own
