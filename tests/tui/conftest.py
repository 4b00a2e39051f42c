import shutil
import sys
import tempfile
import threading

import pytest

from marltui.runs.control.lifecycle import Ended
from marltui.runs.home import all_runs
from marltui.runs.state.records import State
from marltui.tui.threads import THREAD_NAME
from tests.support import stored_run
from tests.tui.support import history, on_another_host, trained_run
from tests.tui.terminal import Terminal


@pytest.fixture(autouse=True)
def colour_terminal(monkeypatch):
    for name in ("NO_COLOR", "COLORTERM", "COLORFGBG", "MARLTUI_THEME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)


@pytest.fixture(autouse=True)
def no_stragglers(home):
    """A dashboard doesn't wait for its threads, and they mustn't act in the next test's home."""
    yield
    for thread in threading.enumerate():
        if thread.name == THREAD_NAME:
            thread.join()


@pytest.fixture(scope="session")
def _every_state(tmp_path_factory):
    folder = tmp_path_factory.mktemp("every-state")
    failure = "ValueError: observation has shape (3, 17), and (3, 18) was declared"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MARLTUI_HOME", str(folder))
        trained_run("done-heron", created=1, pace=2, lr=1e-4)
        stored_run("broken-vole", state=State.FAILED, error=failure, created=2)
        on_another_host(trained_run("dying-otter", created=3, pace=0.3, dying=True))
        on_another_host(trained_run("calm-wren", created=4), paused=True)
        on_another_host(stored_run("new-finch", created=5), ready=False, groups={})
        stored_run("lost-ibex", history(["red"]), State.LOST, "Its processes are gone.", created=6)
    return folder


@pytest.fixture
def every_state(_every_state, home):
    """Six runs: finished, failed, running with a finding, paused, starting and lost."""
    shutil.copytree(_every_state, home)
    return [
        run if isinstance(run.lifecycle().phase, Ended) else on_another_host(run)
        for run in all_runs()
    ]


@pytest.fixture
def no_children(monkeypatch):
    """Whatever would start a learner fails at once."""
    monkeypatch.setattr(sys, "executable", shutil.which("false"))


@pytest.fixture
def terminal():
    """Runs a command in a new one."""
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    opened = []
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short

        def open_terminal(*command):
            opened.append(Terminal(f"{folder}/{len(opened)}", *command))
            return opened[-1]

        yield open_terminal
        for each in opened:
            each.tmux("kill-server")
