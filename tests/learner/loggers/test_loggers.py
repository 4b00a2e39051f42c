"""Each tool's own reader finds the history that `metrics` prints, however the run got there."""

import json
import socket
import struct
import threading
import time
from contextlib import closing, contextmanager
from statistics import fmean

import numpy as np
import pytest

from marltui.config.checks import extras
from marltui.config.composing.compose import compose
from marltui.errors import UsageError
from marltui.learner.loggers import follower, outputs
from marltui.learner.loggers.csv import CsvLogger
from marltui.learner.runtime.recorder import Recorder
from marltui.learner.runtime.reporter import Reporter
from marltui.runs.history.metrics import MetricReader
from marltui.runs.home import find_run
from tests.learner.support import make_trainer
from tests.support import TINY, marltui, marltui_json, stored_run, wait_for

SHAPED = ["task.shape_agent_rew=true", "task.shape_adversary_rew=true"]  # or returns would be 0
BRIEF = ["experiment.compile_env=false", "experiment.final_episodes=0"]
ALL = [
    "experiment.loggers=[csv,tensorboard,wandb,mlflow]",
    "experiment.create_json=true",
    "experiment.evaluation_interval=32",
    "experiment.evaluation_episodes=3",
    *SHAPED,
    *BRIEF,
]


def by_key(rows):
    """From each key to its steps and values."""
    columns = {}
    for row in rows:
        for key in row.keys() - {"iteration"}:
            columns.setdefault(key, []).append((row["iteration"], float(row[key])))
    return columns


def in_csv(folder, keys):
    files = {key: folder / "scalars" / f"{key.replace('/', '_')}.csv" for key in keys}
    lines = {key: [x.split(",") for x in file.read_text().split()] for key, file in files.items()}
    return {key: [(int(step), float(x)) for step, x in pairs] for key, pairs in lines.items()}


def in_tensorboard(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    reader = EventAccumulator(str(folder / "tensorboard"), purge_orphaned_data=False).Reload()
    return {k: [(x.step, x.value) for x in reader.Scalars(k)] for k in reader.Tags()["scalars"]}


def wandb_records(file):
    """It is a LevelDB log: blocks of 32 KiB, with a 7-byte header on each piece of a record."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := -at % 32768) and left < 7:
            at += left
            continue
        size, kind = struct.unpack_from("<HB", data, at + 4)
        pieces, at = pieces + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # whole, or the last piece
            yield Record.FromString(pieces)
            pieces = b""


def in_wandb(folder):
    """By each run's name, oldest first: how it was set up, and what it holds."""
    setups, rows = {}, {}
    for file in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        records = list(wandb_records(file))
        setup = next(record.run for record in records if record.HasField("run"))
        assert setups.setdefault(setup.display_name, setup).run_id == setup.run_id
        for history in (record.history for record in records if record.HasField("history")):
            row = {x.key or x.nested_key[0]: json.loads(x.value_json) for x in history.item}
            own = {key: x for key, x in row.items() if key[0] != "_"}
            rows.setdefault(setup.display_name, []).append(own | {"iteration": row["_step"]})
    # The folders' names give no order to two runs that began in the same second.
    return {name: (setups[name], by_key(rows[name])) for name in sorted(rows)}


def in_mlflow(uri, project):
    from mlflow import MlflowClient

    client, found = MlflowClient(uri), {}
    for run in client.search_runs([client.get_experiment_by_name(project).experiment_id]):
        points = {key: client.get_metric_history(run.info.run_id, key) for key in run.data.metrics}
        columns = {key: sorted((x.step, x.value) for x in each) for key, each in points.items()}
        found[run.info.run_name] = run, columns
    return found


def assert_all_hold(rows, folder, name, project="marltui"):
    expected = by_key(rows)
    assert in_csv(folder, expected) == expected
    singles = {key: [(n, float(np.float32(x))) for n, x in each] for key, each in expected.items()}
    assert in_tensorboard(folder) == singles
    assert [*in_wandb(folder).values()][-1][1] == expected  # offline, the newest has it all
    assert in_mlflow(f"sqlite:///{folder}/mlflow/mlflow.db", project)[name][1] == expected

    [seeds] = json.loads((folder / "marl-eval.json").read_text())["vmas"]["simple_tag"].values()
    *steps, best = seeds["seed_0"].values()
    evaluated = [row for row in rows if "eval_return/agent" in row]
    assert [step["step_count"] for step in steps] == [row["frames"] for row in evaluated]
    for group in ("agent", "adversary"):
        means = [row[f"eval_return/{group}"] for row in evaluated]
        assert [len(set(step[f"{group}_return"])) for step in steps] == [3] * len(steps)
        assert [fmean(step[f"{group}_return"]) for step in steps] == pytest.approx(means)
        assert best[f"{group}_return"] == pytest.approx([max(means)])


def test_every_tool_holds_what_metrics_prints_after_a_resume(tmp_path):
    own = [
        "experiment.project_name=chase",
        "experiment.wandb_extra_kwargs={tags:[tiny],notes:hello}",
        f"experiment.save_folder={tmp_path}/logs",
    ]
    marltui("launch", *TINY, *ALL, *own, "experiment.max_n_iters=2", "--name", "a")
    marltui("resume", "a", "experiment.max_n_iters=4")
    marltui("wait", "a")
    rows, folder = marltui_json("metrics", "a"), tmp_path / "logs" / "a"
    assert len(rows) == 4
    assert_all_hold(rows, folder, "a", project="chase")
    assert "logger" not in " ".join(event.message for event in find_run("a").events.read())

    first, setup = (setup for setup, _ in in_wandb(folder).values())
    assert first.run_id != setup.run_id
    assert (setup.project, list(setup.tags), setup.notes) == ("chase", ["tiny"], "hello")
    [(run, _)] = in_mlflow(f"sqlite:///{folder}/mlflow/mlflow.db", "chase").values()
    assert (run.info.status, run.data.params["task.max_steps"]) == ("FINISHED", "4")


@contextmanager
def recording(run, *overrides):
    """A learner's trainer and recorder, and a way to train so many iterations."""

    def train(iterations):
        for _ in range(iterations):
            recorder.record(trainer.iterate(lambda: None, time.monotonic))

    with closing(make_trainer(*overrides)) as trainer:
        recorder = Recorder(run, Reporter(run), trainer)
        with closing(recorder.outputs):
            yield recorder, train


def history_of(run):
    return list(MetricReader(run.metrics_path).rows())


def notices_of(run):
    return [event.message for event in run.events.read() if event.kind == "notice"]


def test_going_back_leaves_no_step_twice_and_none_that_was_undone():
    run = stored_run("a")
    with recording(run, *ALL) as (recorder, train):
        train(2)
        recorder.checkpoint("manual")
        train(3)
        undone = history_of(run)
        recorder.restore(run.checkpoints.newest())  # as a rollback does
        recorder.branch()
        train(2)
    assert_all_hold(history_of(run), run.path, "a (2)")
    replaced, columns = in_mlflow(f"sqlite:///{run.path}/mlflow/mlflow.db", "marltui")["a"]
    assert (replaced.info.status, columns) == ("KILLED", by_key(undone))

    with recording(run, *ALL) as (recorder, train):  # a resume from before where it had come
        recorder.restore(run.checkpoints.newest())
        recorder.branch()
        train(1)
    assert len(history_of(run)) == 3
    assert_all_hold(history_of(run), run.path, "a (3)")
    assert notices_of(run) == []


def test_mlflows_store_of_plain_files_takes_keys_that_begin_alike(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := (tmp_path / "store").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    run = stored_run("a")
    with recording(run, "experiment.loggers=[mlflow]") as (_, train):
        train(1)
    assert notices_of(run) == []
    assert {"time", "time.collect"} <= in_mlflow(uri, "marltui")["a"][1].keys()


def test_a_failure_doesnt_give_the_password_of_mlflows_server_away(monkeypatch):
    with socket.socket() as refusing:  # it is bound, and doesn't listen
        refusing.bind(("127.0.0.1", 0))
        port = refusing.getsockname()[1]
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:made-up@127.0.0.1:{port}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        logged = ["experiment.max_n_iters=1", "experiment.loggers=[mlflow]"]
        marltui("launch", "--name", "a", *TINY, *BRIEF, *logged)
    run = find_run("a")
    for text in (run.log_path.read_text(), run.events.path.read_text()):
        assert "http://me:***@127.0.0.1" in text
        assert "made-up" not in text


def test_a_logger_that_fails_is_said_once_and_catches_up_when_it_can(monkeypatch):
    monkeypatch.setattr(follower, "FIRST_RETRY_SECONDS", 0)
    run = stored_run("a")
    (run.path / "scalars").touch()  # where its folder should go
    loggers = ["experiment.loggers=[csv,wandb,tensorboard]", "experiment.wandb_extra_kwargs={x:1}"]
    with recording(run, *loggers) as (_, train):
        wait_for(lambda: train(1) or len(notices_of(run)) == 2)
        train(2)
        (run.path / "scalars").unlink()
    first, second = sorted(notices_of(run))
    assert first.startswith("The csv logger failed. Training goes on")
    assert "wandb" in second
    assert "unexpected keyword argument 'x'" in second
    expected = by_key(history_of(run))
    assert in_csv(run.path, expected) == expected
    assert len(in_tensorboard(run.path)["frames"]) == len(expected["frames"])


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_logger_that_hangs_holds_up_neither_training_nor_its_end(comes_back, monkeypatch):
    free, append = threading.Event(), CsvLogger.append
    monkeypatch.setattr(CsvLogger, "append", lambda *given: free.wait() and append(*given))
    monkeypatch.setattr(follower, "BACKLOG", 2)
    run = stored_run("a")
    with recording(run, "experiment.loggers=[csv]") as (_, train):
        train(6)
        free.set() if comes_back else monkeypatch.setattr(outputs, "CLOSING_SECONDS", 0)
    if comes_back:
        expected = by_key(history_of(run))
        assert (in_csv(run.path, expected), notices_of(run)) == (expected, [])
    else:
        assert notices_of(run) == ["The csv logger was given up on, after 0 s of waiting."]
        free.set()


def test_a_logger_that_isnt_installed_is_refused_at_launch(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: name != "mlflow")
    extras.check_installed(compose(["experiment.loggers=[csv,wandb]"]))
    with pytest.raises(UsageError, match=r"mlflow logger needs.*pip install '\.\[mlflow\]'"):
        extras.check_installed(compose(["experiment.loggers=[mlflow]"]))
