"""The command line in the test's own process, which saves half a second a command.

`tests.support` has the same two functions for the installed command.
"""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from subprocess import CompletedProcess

import pytest

from marltui.cli.app import run_cli
from marltui.runs.trust import Consent


def marltui(*arguments, expect=0):
    out, err = io.StringIO(), io.StringIO()
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.setattr(sys, "argv", ["marltui", *map(str, arguments)])
        patch.setattr(sys, "stdin", io.StringIO())
        patch.setattr(Consent, "ask", Consent.ask)  # or a `--trust` would outlast its command
        with pytest.raises(SystemExit) as ending:
            run_cli()
    assert ending.value.code == expect, out.getvalue() + err.getvalue()
    return CompletedProcess(arguments, expect, out.getvalue(), err.getvalue())


def marltui_json(*arguments, expect=0):
    def refuse(constant):
        raise AssertionError(f"{constant} isn't strict JSON")

    return json.loads(marltui(*arguments, "--json", expect=expect).stdout, parse_constant=refuse)
