"""Against a real Slurm. Its node has another name and network, so only the folder is shared."""

import os
import sys

import pytest

from marltui.client.commands import carry_out, submit
from marltui.client.launch import launch
from marltui.config.commands import Checkpoint, Kill, Pause, Resume, Share
from marltui.config.compose import compose
from marltui.errors import UsageError
from marltui.runs import scheduler
from marltui.runs.home import find_run, find_runs
from marltui.runs.metrics import MetricReader
from tests.launchers.cluster import NODE, running_cluster
from tests.support import EXAMPLES, TINY, learning_only, marltui, marltui_json, wait_for
from tests.tui.conftest import terminal  # noqa: F401

SLURM = ["launcher=slurm", *TINY]


@pytest.fixture(scope="module")
def _cluster():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(_cluster, home, monkeypatch):
    monkeypatch.setenv("PATH", f"{_cluster.bin}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_CONF", str(_cluster.folder / "slurm.conf"))
    yield _cluster
    _cluster.cancel_all()


def starts(run):
    return [event for event in run.events.read() if event.kind == "started"]


def history(run):
    return [learning_only(row) for row in MetricReader(run.metrics_path).rows()]


@pytest.mark.timeout(900)
def test_a_run_is_steered_preempted_and_timed_out_into_the_unbroken_history(cluster, terminal):  # noqa: F811
    common = [*TINY, "task.max_steps=6"]
    marltui(
        "launch", "launcher=slurm", *common, "launcher.cpus_per_task=2", "--name", "a", "--detach"
    )
    run = find_run("a")
    job = run.status().job

    def goes_on(after):
        wait_for(lambda: len(starts(run)) == after + 1)
        wait_for(lambda: run.status().iteration > starts(run)[-1].iteration)

    viewer = terminal(sys.executable, "-m", "marltui", "attach", "a")
    viewer.see(rf"running .* on {NODE}")
    viewer.send("p")
    viewer.see("‖ paused")
    viewer.send("C-c")
    asked = cluster.calls("squeue"), cluster.calls("scontrol")
    switch = carry_out(run, Share(sharing=False))
    assert [switch.kind, *(carry_out(run, x).kind for x in (Checkpoint(), Resume()))] == [
        "applied"
    ] * 3
    wait_for(lambda: run.status().iteration > switch.iteration)
    assert (cluster.calls("squeue"), cluster.calls("scontrol")) == asked

    urgent = ["--partition=urgent", "--cpus-per-task=2", "--output=/dev/null", "--wrap=sleep 600"]
    rival = cluster("sbatch", "--parsable", *urgent)
    preempted = wait_for(lambda: (status := run.status()).state == "queued" and status)
    assert preempted.saved_iteration == preempted.iteration > switch.iteration
    cluster("scancel", rival)
    goes_on(after=1)

    cluster("scancel", "--signal=USR2", job)  # the warning that comes before the time limit
    goes_on(after=2)
    assert starts(run)[-1].message.startswith("training on cpu, from checkpoint")

    assert "released" in carry_out(run, Pause(release=True)).message
    wait_for(lambda: cluster.fact(job, "JobState") == "PENDING")
    assert (run.status().state, cluster.fact(job, "Priority")) == ("paused", "0")
    length = f"experiment.max_n_iters={run.status().iteration + 2}"
    assert carry_out(run, Resume(overrides=[length])).kind != "refused"
    marltui("wait", "a")

    schedule = f"schedule=[{{iteration:{switch.iteration},share:false}}]"
    unbroken = marltui_json("launch", *common, length, schedule)
    assert history(run) == history(find_run(unbroken["id"]))
    assert len(history(run)) == unbroken["iteration"]
    assert cluster.fact(job, "Restarts") == "3"


def test_a_sweep_is_an_array_whose_pending_runs_cost_one_question(cluster, monkeypatch):
    options = ["launcher.timeout_min=90", "launcher.mem_gb=0.5", "launcher.account=7"]
    options += ["launcher.additional_parameters={comment:mine}", "launcher.max_parallel=1"]
    closed = [*SLURM, *options, "launcher.partition=closed"]
    marltui("launch", "-m", *closed, "seed=range(11)", "--name", "s", "--detach")
    runs = find_runs(["s"])
    array = runs[0].status().job.removesuffix("_0")
    facts = ("ArrayTaskId", "TimeLimit", "MinMemoryNode", "Account", "Comment")
    assert [cluster.fact(array, x) for x in facts] == ["0-10%1", "01:30:00", "512M", "7", "mine"]

    wait_for(lambda: "PartitionDown" in str(runs[0].status().activity))
    monkeypatch.setattr(scheduler, "_listings", {})
    (runs[0].path.parent / ".squeue-0.json").unlink()
    monkeypatch.setattr(scheduler, "SETTLING_SECONDS", 600)
    monkeypatch.setattr(scheduler, "LISTING_SECONDS", 600)
    asked, reasons = cluster.calls("squeue"), []
    for run in runs:
        scheduler._listings.clear()  # as for another viewer
        reasons.append(run.status().activity)
    assert reasons == [f"Slurm job {array}_{n} is pending: PartitionDown" for n in range(11)]
    assert cluster.calls("squeue") == asked + 1

    for run in runs[:10]:
        assert carry_out(run, Kill()).kind == "applied"
    assert cluster("squeue", "--noheader", "--array", "--format=%i") == f"{array}_10"
    cluster("scontrol", "update", f"JobId={array}_10", "Partition=main")
    wait_for(lambda: runs[10].status().iteration)
    cluster("scancel", f"{array}_10")  # which must not be taken for a preemption
    ended = wait_for(lambda: (status := runs[10].status()).state.ended and status)
    assert (ended.state, ended.saved_iteration) == ("stopped", ended.iteration)
    assert "CANCELLED" in runs[10].log_path.read_text()

    submit(runs[3], Resume())
    assert cluster.fact(runs[3].status().job, "JobName") == "s.0"


def test_a_search_and_a_trainer_of_the_users_own_go_through_slurm(cluster):
    given = [*SLURM, "experiment.max_n_iters=2", "experiment.lr=interval(1e-4,1e-2)"]
    found = marltui_json("search", *given, "--trials", "2", "--confirm", "0", "--name", "s")
    assert [each["frames"] for each in found["trials"]] == [32, 32]
    loop = [sys.executable, EXAMPLES / "plain_loop.py", "--iterations", "3"]
    marltui("exec", "launcher=slurm", "--name", "own", "--", *loop)
    status = marltui_json("status", "own")
    assert (status["state"], status["iteration"]) == ("finished", 3)
    assert {status["host"], *(run.status().host for run in find_runs(["s"]))} == {NODE}


def test_a_job_that_is_cancelled_behind_its_back_leaves_the_run_lost(cluster, monkeypatch):
    monkeypatch.setattr(scheduler, "LISTING_SECONDS", 1)
    run = launch(compose([*SLURM, "launcher.partition=closed"]))
    cluster("scancel", job := run.status().job)
    assert wait_for(lambda: run.status().error) == f"Slurm job {job} ended as CANCELLED."
    assert run.status().state == "lost"


@pytest.mark.parametrize("sweep", [[], ["-m", "seed=0,1"]])
def test_a_rejected_submission_gives_slurms_message_and_leaves_no_run(cluster, home, sweep):
    refusal = marltui("launch", *SLURM, "launcher.partition=nowhere", *sweep, expect=2).stderr
    assert refusal.count("invalid partition specified: nowhere") == 1
    assert not list(home.glob("*"))


def test_a_machine_without_slurm_says_so(monkeypatch, home):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UsageError, match="needs sbatch"):
        launch(compose(SLURM))
    assert not list(home.glob("*"))
