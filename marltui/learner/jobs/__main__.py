"""`python -m marltui.learner.jobs MODULE:FUNCTION`, with the function's arguments as JSON on stdin.

Prints a JSON object a line: any `progress`, and last the `result` or an `error`.
"""

import inspect
import json
import os
import pkgutil
import sys
import traceback
from contextlib import suppress
from typing import Any

from marltui.errors import one_line
from marltui.learner.log_stream import LogStream
from marltui.processes import close_in_forks, end_children
from marltui.vault import masked


def main(name: str, *options: str) -> None:
    own_stdout = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a simulator prints must stay out of the answers
    sys.stdout, sys.stderr = LogStream(1), LogStream(2)
    close_in_forks(own_stdout.fileno())

    def tell(**values: Any) -> None:
        with suppress(BrokenPipeError):  # a run that has ended still gets its last episode
            print(json.dumps(values), file=own_stdout)

    try:
        arguments, job = json.load(sys.stdin), pkgutil.resolve_name(f"marltui.learner.jobs.{name}")
        if "progress" in inspect.signature(job).parameters:
            arguments["progress"] = lambda count: tell(progress=count)
        tell(result=job(**arguments))
    except (Exception, SystemExit) as error:
        if "--no-traceback" not in options:
            traceback.print_exc()
        tell(error=masked(one_line(error)))


if __name__ == "__main__":
    main(*sys.argv[1:])
    end_children()
