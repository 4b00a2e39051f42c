"""The installed command in a real terminal."""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile

import psutil
import pytest

from marltui.runs.home import find_run
from tests.support import TINY, stored_run, wait_for

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")


class Terminal:
    def __init__(self, socket, *arguments):
        self._socket = socket
        command = shlex.join([sys.executable, *arguments])
        self.tmux("new-session", "-d", "-x", "80", "-y", "24", command)

    def tmux(self, *arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self._socket, *arguments]
        return subprocess.run(command, capture_output=True, text=True).stdout

    def see(self, pattern):
        return wait_for(lambda: re.search(pattern, self.tmux("capture-pane", "-p")))

    def process(self):
        return psutil.Process(int(self.tmux("display-message", "-p", "#{pane_pid}")))


@pytest.fixture
def terminal():
    opened = []
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short

        def open_terminal(*arguments):
            opened.append(Terminal(f"{folder}/{len(opened)}", *arguments))
            return opened[-1]

        yield open_terminal
        for each in opened:
            each.tmux("kill-server")


def test_a_run_outlives_its_terminal_and_two_viewers_attach(terminal):
    launcher = terminal("-m", "marltui", "launch", *TINY, "--name", "kept")
    launcher.see(r"iterations 1–\d")
    viewer = launcher.process()
    doomed = [viewer, *viewer.children(recursive=True)]
    launcher.tmux("kill-server")
    for process in psutil.wait_procs(doomed, timeout=5)[1]:
        process.kill()

    run = find_run("kept")
    when_killed = run.status().iteration
    wait_for(lambda: run.status().iteration > when_killed + 1)
    first, second = (terminal("-m", "marltui", "attach", "kept") for _ in range(2))
    for each in (first, second):
        assert int(each.see(r"iterations 1–(\d+)")[1]) > when_killed
    first.tmux("send-keys", "p")
    second.see("‖ paused")
    first.tmux("send-keys", "s", "Enter")  # in one burst, as over a slow link
    second.see(r"adversary +unshared")

    first.tmux("send-keys", "C-c")
    wait_for(lambda: not first.tmux("list-panes"))
    assert run.status().state == "paused"


def test_attach_never_imports_torch(terminal, tmp_path):
    stored_run("a", [{"return/red": 1.0}])
    report = tmp_path / "modules"
    script = (
        "import atexit, pathlib, sys; from marltui.__main__ import main;"
        f"atexit.register(lambda: pathlib.Path({str(report)!r}).write_text(' '.join(sys.modules)));"
        "main()"
    )
    viewer = terminal("-c", script, "attach", "a")
    viewer.see("iterations 1–1")
    viewer.tmux("send-keys", "q")
    modules = set(wait_for(lambda: report.exists() and report.read_text()).split())
    assert "textual" in modules
    assert not modules & {"torch", "torchrl", "tensordict", "vmas"}
