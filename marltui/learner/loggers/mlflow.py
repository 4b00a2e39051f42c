"""`experiment.loggers=[mlflow]`: a run in the MLflow experiment `experiment.project_name`."""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlparse

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from marltui.config.dotted import flattened, spelled
from marltui.learner.loggers.stream import Stream

LONGEST_PARAMETER = 6000


class MlflowLogger(Stream):
    name = "mlflow"

    def destination(self) -> str:
        """The destination is stored, so it leaves out any password in the URI."""
        server = os.environ.get("MLFLOW_TRACKING_URI", "").rpartition("@")[2]
        return f"{server} {self.subject.config.experiment.project_name}"

    def begin(self, number: int, replaced: str | None) -> str:
        self._connect()
        config, client = self.subject.config, self._client
        project = config.experiment.project_name
        if client.get_experiment_by_name(project) is None:
            with suppress(MlflowException):  # another run of the sweep was quicker
                client.create_experiment(project)
        experiment = client.get_experiment_by_name(project).experiment_id
        self._id = str(client.create_run(experiment, run_name=self.title(number)).info.run_id)
        settings = flattened(config.plain()).items()
        parameters = [Param(_legal(key), spelled(x)[:LONGEST_PARAMETER]) for key, x in settings]
        client.log_batch(self._id, params=parameters)
        if replaced:
            with suppress(MlflowException):  # it may have been deleted
                client.set_tag(replaced, "marltui.replaced_by", self._id)
                client.set_terminated(replaced, "KILLED")
        return self._id

    def reopen(self, stream: str, number: int) -> None:
        self._connect()
        self._id = stream
        self._client.update_run(stream, status="RUNNING")

    def send(self, step: int, values: Iterable[tuple[str, float]]) -> None:
        now = int(time.time() * 1000)
        named = ((_legal(key).replace("/", self._separator), x) for key, x in values)
        self._client.log_batch(self._id, [Metric(key, x, now, step) for key, x in named])

    def finish(self) -> None:
        self._client.set_terminated(self._id)

    def _connect(self) -> None:
        # Each run has its own store, since SQLite takes only one writer over NFS.
        own = f"sqlite:///{self.folder / 'mlflow.db'}"
        self._client = MlflowClient(uri := os.environ.get("MLFLOW_TRACKING_URI") or own)
        # A store of plain files makes a path of each key, so `time` and `time/collect` would clash.
        self._separator = "." if urlparse(uri).scheme in ("", "file") else "/"


def _legal(key: str) -> str:
    return re.sub(r"[^\w./ -]", "_", key)
