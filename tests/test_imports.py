import subprocess
import sys

import pytest

from tests.support import stored_run

SCRIPT = """
import atexit, sys
from marltui.__main__ import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""


@pytest.mark.parametrize(
    ("command", "exit_code"),
    [("ls", 0), ("status a", 0), ("metrics a", 0), ("launch task=vmas/navigaton", 2)],
)
def test_the_command_line_loads_neither_torch_nor_textual(command, exit_code):
    stored_run("a", [{"frames": 1}])
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *command.split()], capture_output=True, text=True
    )
    modules = set(done.stderr.split())
    assert done.returncode == exit_code
    assert "marltui.cli.app" in modules
    assert not modules & {"torch", "torchrl", "tensordict", "vmas", "textual"}


def test_the_first_screen_waits_for_no_library_that_it_doesnt_use():
    script = "import sys, marltui.cli.dashboard, marltui.tui.app; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "textual" in modules
    assert not modules & {"numpy", "hydra", "PIL", "psutil", "pynvml", "typer", "torch"}


def test_the_python_api_loads_no_torch():
    stored_run("a", [{"frames": 1}])
    script = "import marltui, sys; marltui.Run('a').metrics(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
