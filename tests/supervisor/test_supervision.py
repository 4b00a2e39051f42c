import os
import signal
import subprocess

import psutil
import pytest

from benchmarks.soak import soak
from marltui.client.commands import carry_out, submit
from marltui.config.commands import Checkpoint, Freeze, Kill, Pause, Resume, Stop
from marltui.launchers.local import start
from marltui.runs.control.lifecycle import Lifecycle, Training
from marltui.runs.history.metrics import MetricReader
from marltui.runs.state.records import Progress, State
from marltui.supervisor import attempt
from marltui.supervisor.supervisor import Restarts
from tests.support import game, marltui, stored_run, wait_for


def ending_of(run):
    *_, last = run.watch()
    return last


def said(run, kind):
    return [event.message for event in run.events.read() if event.kind == kind]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_kills_at_random_moments_change_nothing():
    tally = soak(n_kills=4, n_iterations=12, seed=3, kinds=["masac"])
    assert tally["kills"] >= 4


@pytest.mark.fresh_processes
def test_a_killed_learner_is_restarted_as_it_was_and_leaves_no_process(start_run):
    run = start_run(*game("Troubled"), "task.kwargs.child=true")
    saved_at = submit(run, Checkpoint()).wait().iteration
    wait_for(lambda: run.status().iteration > saved_at + 1)
    submit(run, Pause()).wait()
    learner = psutil.Process(run.status().pid)
    children = learner.children()
    assert children
    learner.kill()
    wait_for(lambda: len(said(run, "started")) == 2 and run.status().state is State.PAUSED)
    assert run.status().iteration == saved_at
    assert said(run, "restarting") == [
        "The learner was killed by SIGKILL. Restart 1 of 5, in 0.5 s."
    ]
    assert all(map(is_gone, children))

    submit(run, Resume()).wait()
    wait_for(lambda: run.status().iteration > saved_at + 1)
    carry_out(run, Stop())
    history = MetricReader(run.metrics_path).read()["iteration"]["value"]
    assert history.tolist() == list(range(1, run.status().iteration + 1))


def test_restarts_back_off_and_end_unless_the_run_gets_further():
    restarts, stuck = Restarts(Progress()), Progress(iteration=7, checkpoint="0001-i5")
    assert [restarts.delay(stuck) for _ in range(6)] == [0.5, 1, 2, 4, 8, None]
    assert restarts.delay(Progress(iteration=8, checkpoint="0001-i5")) == 0.5
    assert restarts.delay(Progress(iteration=6, checkpoint="0001-i5")) == 1
    assert restarts.delay(Progress(iteration=6, checkpoint="0002-i6")) == 0.5


@pytest.mark.fresh_processes
def test_the_kernels_kill_for_memory_is_told_from_another(monkeypatch):
    causes = []
    for counts in ([3, 3], [3, 4]):
        monkeypatch.setattr(attempt, "oom_kills", iter(counts).__next__)
        monkeypatch.setattr(attempt, "start_learner", lambda *_: subprocess.Popen(["sleep", "60"]))
        learner = attempt.Attempt(stored_run(f"run{counts[1]}"), lock=0)
        os.kill(learner.pid, signal.SIGKILL)
        assert learner.exits_within(60)
        causes.append(learner.ending_without_a_word().error)
    assert causes[0] == "The learner was killed by SIGKILL."
    assert "for lack of memory" in causes[1]


@pytest.mark.fresh_processes
def test_a_hang_is_stalled_with_its_stack_in_the_log_and_may_pass(start_run, tmp_path):
    gate = tmp_path / "gate"
    run = start_run(*game("Troubled"), f"task.kwargs.hangs_on={gate}", "launcher.stall_seconds=4")
    gate.touch()
    wait_for(lambda: run.status().state is State.STALLED)
    wait_for(lambda: "in wait_at_the_gate" in run.log_path.read_text())
    assert "hung" in run.status().error
    gate.unlink()
    wait_for(lambda: run.status().state is State.RUNNING)

    learner = psutil.Process(run.status().pid)
    learner.suspend()
    unanswered = submit(run, Checkpoint())
    assert submit(run, Kill()).wait().kind == "applied"
    assert unanswered.wait().kind == "refused"
    assert ending_of(run).state is State.STOPPED
    assert not learner.is_running()
    assert submit(run, Pause()).wait().message == "pause: the run is stopped"


def test_a_hang_that_goes_on_ends_in_a_restart(start_run, tmp_path):
    gate = tmp_path / "gate"
    run = start_run(*game("Troubled"), f"task.kwargs.hangs_on={gate}", "launcher.stall_seconds=1")
    learner = psutil.Process(run.status().pid)
    gate.touch()
    [why] = wait_for(lambda: said(run, "restarting"))
    gate.unlink()
    assert why.startswith("The learner has hung for over 1")
    assert is_gone(learner)
    wait_for(lambda: run.status().state is State.RUNNING and len(said(run, "started")) == 2)


def test_an_error_that_would_only_repeat_ends_the_run_at_once(start_run):
    run = start_run(*game("Troubled"), "task.kwargs.raises_at=10")
    ended = ending_of(run)
    assert (ended.state, ended.iteration, said(run, "restarting")) == (State.FAILED, 2, [])
    assert ended.error.startswith("RuntimeError: the simulator broke (at pettingzoo_games.py, line")


@pytest.mark.fresh_processes
def test_a_dead_env_worker_is_named_and_the_run_restarts(start_run):
    run = start_run(*game("Troubled"), "experiment.parallel_collection=true")
    family = psutil.Process(run.status().pid).children()
    next(each for each in family if "spawn_main" in " ".join(each.cmdline())).kill()
    [why] = wait_for(lambda: said(run, "restarting"))
    assert why.startswith("An env worker died")
    wait_for(lambda: run.status().state is State.RUNNING and len(said(run, "started")) == 2)

    # As a scheduler does, to every process at once.
    os.killpg(run.status().pid, signal.SIGTERM)
    ended = ending_of(run)
    assert (ended.state, ended.saved_iteration) == (State.STOPPED, ended.iteration)
    assert said(run, "checkpoint")[-1].startswith("SIGTERM arrived: saved")


@pytest.mark.parametrize(
    ("how", "state"),
    [(signal.SIGHUP, State.STOPPED), (signal.SIGINT, State.STOPPED), (signal.SIGKILL, State.LOST)],
    ids=lambda value: value.name,
)
@pytest.mark.fresh_processes
def test_when_its_supervisor_goes_a_paused_learner_checkpoints_and_leaves(start_run, how, state):
    run = start_run()
    submit(run, Pause()).wait()
    psutil.Process(run.status().pid).parent().send_signal(how)
    ended = ending_of(run)
    assert ended.state is state
    assert run.checkpoints.newest().iteration == ended.iteration
    assert ("Its supervisor died" in (ended.error or "")) == (state is State.LOST)


@pytest.mark.fresh_processes
def test_a_run_whose_processes_all_vanish_is_lost_and_a_reboot_is_told_apart(start_run):
    run = start_run()
    learner = psutil.Process(run.status().pid)
    learner.suspend()
    learner.parent().kill()
    learner.kill()
    lost = ending_of(run)
    assert (lost.state, "both killed" in lost.error) == (State.LOST, True)

    # After a reboot, its pid may be anyone's.
    with subprocess.Popen(["sleep", "60"]) as stranger:
        run.write_lifecycle(Lifecycle(Training(learner_pid=stranger.pid), boot="an earlier one"))
        assert "was rebooted" in run.status().error
        marltui("kill", run.id, expect=1)
        assert stranger.poll() is None
        stranger.kill()


@pytest.mark.fresh_processes
def test_a_learner_gives_way_to_one_that_another_host_started(start_run):
    run = start_run()
    learner = psutil.Process(run.status().pid)
    supervisor = learner.parent()
    supervisor.suspend()  # or its heartbeat might write over the successor
    successor = run.lifecycle().to(Training(), owner="another")
    run.write_lifecycle(successor)
    wait_for(lambda: is_gone(learner))
    supervisor.resume()
    wait_for(lambda: is_gone(supervisor))
    assert run.lifecycle() == successor


def test_a_released_run_has_no_learner_and_still_takes_commands(start_run):
    run = start_run()
    learner = psutil.Process(run.status().pid)
    assert "released; saved" in marltui("pause", run.id, "--release").stdout
    released = run.status()
    assert (released.state, released.pid, learner.is_running()) == (State.PAUSED, None, False)
    assert released.saved_iteration == released.iteration

    assert "Use `marltui fork`" in marltui("resume", run.id, "seed=5", expect=2).stderr
    assert carry_out(run, Freeze(group="agent")).kind == "applied"
    assert (run.status().state, run.status().pid) == (State.PAUSED, None)
    answer = carry_out(run, Resume(overrides=["experiment.gamma=0.5"]))
    assert (answer.kind, answer.iteration) == ("applied", released.iteration)
    status = run.status()
    assert (status.state, status.groups["agent"].frozen) == (State.RUNNING, True)
    assert run.config()["experiment"]["gamma"] == 0.5

    carry_out(run, Pause(release=True))
    assert carry_out(run, Stop()).kind == "applied"
    assert run.status().state is State.STOPPED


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


@pytest.mark.parametrize(
    ("settings", "extra", "scope", "ends"),
    [
        ("#KillUserProcesses=no", "", "session-3.scope", False),
        ("#KillUserProcesses=yes", "", "session-3.scope", True),
        ("#KillUserProcesses=no", "KillUserProcesses=yes", "session-3.scope", True),
        ("KillUserProcesses=yes", "KillExcludeUsers=root ada", "session-3.scope", False),
        ("KillUserProcesses=yes", "", "user@1000.service/run-r1.scope", False),
    ],
)
def test_whether_logout_would_end_a_run(tmp_path, settings, extra, scope, ends):
    files = {
        "proc/self/cgroup": f"0::/user.slice/user-1000.slice/{scope}\n",
        "etc/systemd/logind.conf": f"[Login]\n{settings}\n",
        "etc/systemd/logind.conf.d/site.conf": f"[Login]\n{extra}\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert start.ends_at_logout(tmp_path, user="ada") == ends
