"""For the short-lived processes that answer a viewer's question with one JSON object."""

import json
import os
import traceback
from collections.abc import Callable
from typing import Any

from marltui.errors import one_line


def answer(work: Callable[[], dict[str, Any]]) -> None:
    """Prints what `work` returns on stdout, or else an `error`."""
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a simulator prints must stay out of the answer
    try:
        result = work()
    except Exception as error:
        traceback.print_exc()
        result = {"error": one_line(error)}
    with out:
        json.dump(result, out)
