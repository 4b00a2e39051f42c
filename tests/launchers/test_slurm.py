"""Against a real Slurm. Its node has another name and network, so only the folder is shared."""

import json
import os
import signal
import subprocess
import sys

import pytest

from marltui.client.commands import carry_out, submit
from marltui.client.launch import launch
from marltui.config.commands import Checkpoint, Kill, Pause, Resume, Share
from marltui.config.composing.compose import compose
from marltui.errors import UsageError
from marltui.runs.control import scheduler
from marltui.runs.history.metrics import MetricReader
from marltui.runs.home import find_run, find_runs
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


def test_an_added_run_is_the_array_task_with_its_number(cluster):
    given = ["launch", "-m", *SLURM, "experiment.max_n_iters=1", "--name", "s", "--detach"]
    marltui(*given, "seed=0,1", "launcher.partition=closed")
    assert marltui(*given, "seed=range(4)", "--append").stdout.split() == ["s-2", "s-3"]
    marltui("wait", "s-2", "s-3")
    for number, run in enumerate(find_runs(["s"])[2:], 2):
        status = run.status()
        assert (status.state, status.job.partition("_")[2]) == ("finished", str(number))
        assert run.config()["seed"] == number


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


def test_a_sweeps_evaluations_are_jobs_with_its_settings_and_no_gpu(cluster, home):
    def change_launcher(run, **settings):
        run.write_config((config := run.config()) | {"launcher": config["launcher"] | settings})

    def jobs():
        return cluster("squeue", "--noheader", "--format=%i").split()

    given = [*SLURM, "experiment.max_n_iters=1", "experiment.final_episodes=0", "seed=0,1"]
    given += ["launcher.max_parallel=1", "launcher.mem_gb=0.5"]
    marltui("launch", "-m", *given, "--name", "s", "--wait")
    first, second = find_runs(["s"])
    wait_for(lambda: not jobs())
    # The cluster has no GPU, so it would reject a job that asked for one.
    change_launcher(first, gpus_per_node=1, additional_parameters={"gres": "gpu:1"})
    change_launcher(second, partition="nowhere")
    before = first.lifecycle(), first.events.read()
    options = ["task.max_steps=2", "--episodes", 3]
    done = marltui("eval", "s", *options, "--as", "short", "--json", expect=1)
    [result] = json.loads(done.stdout)
    assert result == {"id": "s-0"} | marltui_json("eval", "s-0", *options)
    assert first.evaluations.read("short").settings == {"task.max_steps": 2}
    assert "s-1: Slurm rejected the job" in done.stderr
    assert (first.lifecycle(), first.events.read()) == before

    wait_for(lambda: not jobs())
    for run in (first, second):
        change_launcher(run, partition="closed")
    words = [sys.executable, "-m", "marltui", "eval", "s"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as command:
        try:
            job = min(wait_for(lambda: jobs()[1:] and jobs()), key=int)
            facts = [cluster.fact(job, x) for x in ("JobName", "MinMemoryNode")]
            assert facts == ["s.0", "512M"]
            cluster("scancel", job)
            fault = next(line for line in command.stderr if "failed" in line)
            assert fault == f"Evaluating s-0 failed. Slurm job {job} ended as CANCELLED.\n"
        finally:
            command.send_signal(signal.SIGINT)
            command.communicate()
    assert (jobs(), list(home.glob(".eval-*"))) == ([], [])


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


@pytest.mark.parametrize("variable", ["SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU"])
def test_the_launchers_keys_win_over_the_users_variables(cluster, monkeypatch, variable):
    given = {variable: "77", "SBATCH_CPUS_PER_GPU": "1", "SBATCH_TIMELIMIT": "7"}
    for name, value in (given | {"SBATCH_NO_REQUEUE": "1", "SBATCH_ACCOUNT": "lab"}).items():
        monkeypatch.setenv(name, value)
    keys = ["launcher.partition=closed", "launcher.mem_gb=0.5", "launcher.cpus_per_task=2"]
    job = launch(compose([*SLURM, *keys])).status().job
    names = ("MinMemoryNode", "CPUs/Task", "TimeLimit", "Requeue", "Account")
    assert [cluster.fact(job, name) for name in names] == ["512M", "2", "01:00:00", "1", "lab"]


def test_a_machine_without_slurm_says_so(monkeypatch, home):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UsageError, match="needs sbatch"):
        launch(compose(SLURM))
    assert not list(home.glob("*"))
