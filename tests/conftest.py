import os

import pytest

from marltui.client.launch import await_start, launch
from marltui.client.pending import PendingCommand
from marltui.config.commands import Kill
from marltui.config.compose import compose
from marltui.runs.home import all_runs
from tests.support import TINY, wait_for

# Set on import, since these libraries read them on theirs. No test may try the network.
os.environ |= {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
}
os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.fixture(autouse=True, scope="session")
def kernel_cache(tmp_path_factory, worker_id):
    """One for all of a session's processes."""
    own = tmp_path_factory.getbasetemp()
    os.environ["MARLTUI_CACHE"] = str((own if worker_id == "master" else own.parent) / "cache")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has its own runs, and leaves none alive."""
    monkeypatch.setenv("MARLTUI_HOME", str(tmp_path / "runs"))
    yield tmp_path / "runs"
    for run in all_runs():
        if run.status().pid and run.lifecycle().host != "node-1":
            PendingCommand(run, Kill()).wait()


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

    monkeypatch.setattr("marltui.config.declaration.run_job", lambda _, code: describe(code))
