import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from marltui.client.launch import await_start, launch
from marltui.client.pending import PendingCommand
from marltui.config.commands import Kill
from marltui.config.composing.compose import compose
from marltui.runs.home import all_runs
from marltui.supervisor.attempt import TUNABLES
from tests.support import TINY, wait_for

# Set on import, since these libraries read them on theirs. No test may try the network.
os.environ |= {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
}
os.environ.pop("MLFLOW_TRACKING_URI", None)
# A shell's background job ignores Ctrl+C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def kernel_cache(tmp_path_factory, worker_id):
    """One for all of a session's processes."""
    own = tmp_path_factory.getbasetemp()
    os.environ["MARLTUI_CACHE"] = str((own if worker_id == "master" else own.parent) / "cache")


@pytest.fixture(autouse=True, scope="session")
def fork_server(kernel_cache):
    folder = Path(__file__).with_name("forkserver")
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with listener, tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        listener.bind(address := f"{scratch}/socket")
        listener.listen()
        with subprocess.Popen(
            [sys.executable, "-P", "-u", folder / "server.py", str(listener.fileno())],
            env=os.environ | {"GLIBC_TUNABLES": TUNABLES},
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
        ):
            listener.close()  # so that a start fails if the server has
            patch.setenv("TESTS_FORK_SERVER", address)
            patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
            yield


@pytest.fixture(autouse=True)
def fresh_processes_if_marked(request, monkeypatch):
    if any(map(request.node.get_closest_marker, ("fresh_processes", "gpu"))):
        monkeypatch.delenv("TESTS_FORK_SERVER")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has its own runs, and leaves none alive."""
    monkeypatch.setenv("MARLTUI_HOME", str(tmp_path / "runs"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    yield tmp_path / "runs"
    for run in all_runs():
        if run.status().pid and run.lifecycle().host != "node-1":
            PendingCommand(run, Kill()).wait()


@pytest.fixture(autouse=True)
def own_import_paths(tmp_path_factory):
    """A test's modules must not be found by the next."""
    yield
    tests_own, paths = tmp_path_factory.getbasetemp(), list(map(Path, sys.path))
    sys.path[:] = [str(x) for x in paths if x.is_absolute() and not x.is_relative_to(tests_own)]


@pytest.fixture
def start_run():
    """Launch a tiny run, and return it once it has finished `iterations`."""

    def start(*overrides, iterations=1, name="tiny"):
        run = launch(compose([*TINY, *overrides]), name)
        await_start(run)
        wait_for(lambda: run.status().iteration >= iterations or run.status().state.ended)
        return run

    return start


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture
def described_in_this_process(monkeypatch):
    """A process of its own for each class would import torch anew."""
    from marltui.learner.jobs.describe import describe

    monkeypatch.setattr(
        "marltui.config.sections.declaration.run_job", lambda _, code: describe(code)
    )
