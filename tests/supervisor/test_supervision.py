import os
import signal

import psutil
import pytest

from marltui.runs.commands import Checkpoint, Kill, Pause, Resume
from marltui.runs.metrics import MetricReader
from marltui.runs.records import State
from marltui.supervisor.steering import submit
from tests.support import wait_for


def ending_of(run):
    *_, last = run.watch()
    return last


def test_a_killed_learner_fails_the_run_which_resumes_from_its_checkpoint(start_run):
    run = start_run()
    saved_at = submit(run, Checkpoint()).wait().iteration
    wait_for(lambda: run.status().iteration > saved_at + 1)
    os.kill(run.status().pid, signal.SIGKILL)
    failed = ending_of(run)
    assert (failed.state, failed.pid) == (State.FAILED, None)
    assert "killed by SIGKILL" in failed.error

    end = failed.iteration + 2
    answer = submit(run, Resume(overrides=[f"experiment.max_n_iters={end}"])).wait()
    assert (answer.kind, answer.iteration) == ("applied", saved_at)
    assert (ending_of(run).state, ending_of(run).error) == (State.FINISHED, None)
    history = MetricReader(run.metrics_path).read()["iteration"]["value"]
    assert history.tolist() == list(range(1, end + 1))


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["terminated", "killed"])
def test_when_its_supervisor_goes_a_paused_learner_checkpoints_and_stops(start_run, how):
    run = start_run()
    submit(run, Pause()).wait()
    psutil.Process(run.status().pid).parent().send_signal(how)
    ended = ending_of(run)
    assert ended.state is State.STOPPED
    assert run.checkpoints.newest().iteration == ended.iteration


def test_a_run_whose_processes_all_vanish_is_lost(start_run):
    run = start_run()
    learner = psutil.Process(run.status().pid)
    learner.suspend()
    learner.parent().kill()
    learner.kill()
    assert ending_of(run).state is State.LOST


def test_kill_ends_a_learner_that_answers_nothing(start_run):
    run = start_run()
    learner = psutil.Process(run.status().pid)
    learner.suspend()
    unanswered = submit(run, Checkpoint())
    assert submit(run, Kill()).wait().kind == "applied"
    assert unanswered.wait().kind == "refused"
    assert ending_of(run).state is State.STOPPED
    assert not learner.is_running()
    assert submit(run, Pause()).wait().message == "pause: the run is stopped"


def test_a_resume_that_cannot_start_says_why_and_changes_no_setting(start_run):
    run = start_run("experiment.max_n_iters=1")
    ending_of(run)
    before = run.config()
    overrides = ["experiment.max_n_iters=2", "experiment.train_device=cuda:99"]
    answer = submit(run, Resume(overrides=overrides)).wait()
    assert answer.kind == "refused"
    assert "no such GPU" in answer.message
    assert run.config() == before
    assert ending_of(run).state is State.FINISHED
