"""Who starts, and where, on a machine of 8 cores, 32 GiB and two GPUs of 24."""

import os
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import pynvml
import pytest

from marltui.client.commands import carry_out, submit
from marltui.config.commands import Kill, Pause, Resume
from marltui.config.composing.compose import compose
from marltui.hardware.host import HostMemory
from marltui.launchers.local import capacity, dispatcher
from marltui.launchers.local.claims import claim_of, claim_on_resume
from marltui.launchers.local.evaluations import EvaluationQueue
from marltui.runs.control.lifecycle import Ended, Training
from marltui.runs.control.queue import Occupant, Queue, QueueStatus
from marltui.runs.state.checkpoints import Score
from marltui.runs.state.forecast import Forecast
from marltui.runs.state.records import Claim, Ending, Machine, Progress, State
from marltui.runs.studies import StudyFolder, Trial
from marltui.studies import controller
from marltui.studies.__main__ import StudyThread
from tests.hardware.stand_in import GIB, install_gpu
from tests.launchers.support import SMALL, queued_sweep, states
from tests.support import wait_for


@pytest.fixture
def machine(monkeypatch):
    """A supervisor is stood in for by the lock that it would hold."""
    machine = SimpleNamespace(masks={}, gpu_used=[6 * GIB, 0], host_used=2 * GIB, processes=[])
    install_gpu(
        monkeypatch,
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetUUID=lambda n: f"GPU-{n}",
        nvmlDeviceGetMemoryInfo=lambda n: SimpleNamespace(used=machine.gpu_used[n], total=24 * GIB),
        nvmlDeviceGetComputeRunningProcesses=lambda n: machine.processes,
    )
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(capacity, "allowed_cores", lambda: 8)
    monkeypatch.setattr(capacity, "memory_limit", lambda: None)
    monkeypatch.setattr(
        capacity, "read_host", lambda: HostMemory(machine.host_used, 32 * GIB, None)
    )
    with ExitStack() as stack:

        def start_supervisor(run, lock, variables, directory):
            stack.callback(os.close, os.dup(lock))
            machine.masks[run.id] = variables.get("CUDA_VISIBLE_DEVICES")
            machine.directory = directory.resolve()

        def sweep(*claims, name="s", gpus=("GPU-0", "GPU-1"), study=lambda: False):
            queue, runs = stack.enter_context(queued_sweep(name, claims))
            serving = dispatcher.Dispatcher(queue, name, study)
            serving.gpus = list(gpus)

            def dispatch():
                while serving.step():
                    pass
                return [run.status().activity for run in runs]

            return dispatch, runs

        monkeypatch.setattr(dispatcher, "start_supervisor", start_supervisor)
        machine.sweep = sweep
        yield machine


def on_gpu(gib, **more):
    return Claim(cores=1, host_memory=1, gpu_memory=gib * GIB, **more)


def update(run, phase):
    run.write_lifecycle(run.lifecycle().to(phase))


def test_a_gpu_in_exclusive_mode_takes_one_run(machine, monkeypatch):
    exclusive = pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeMode", lambda _: exclusive)
    dispatch, _ = machine.sweep(*[on_gpu(1)] * 3)
    assert dispatch()[2].startswith("waits for a GPU of its own")
    assert sorted(machine.masks.values()) == ["0", "1"]


def test_a_run_on_two_gpus_waits_for_both(machine):
    both = on_gpu(1, gpu_index=0, further=(on_gpu(15, gpu_index=1),))
    dispatch, runs = machine.sweep(both, both)
    first, second = dispatch()
    assert first is None
    assert second.startswith("waits for 15.0 GiB of one GPU")
    claim = runs[0].lifecycle().claim
    assert (claim.gpu_uuid, claim.further[0].gpu_uuid) == ("GPU-0", "GPU-1")
    assert machine.masks == {runs[0].id: None}


def test_a_failure_makes_room_and_the_queue_closes_after_the_last_start(machine, home):
    dispatch, runs = machine.sweep(*[Claim(cores=1, host_memory=1, max_parallel=2)] * 3)
    assert dispatch() == [None, None, "waits for another run to end (launcher.max_parallel=2)"]
    assert list((home / ".queues").iterdir())
    update(runs[0], Ended(Ending(state=State.FAILED)))
    dispatch()
    assert states(runs) == ["failed", "starting", "starting"]
    assert not list((home / ".queues").iterdir())


def test_a_dispatcher_that_is_done_leaves_its_successors_files_alone(home):
    with queued_sweep("s", [SMALL]) as (queue, [run]):
        carry_out(run, Kill())
        serving = dispatcher.Dispatcher(queue, "s")
        serving.step()
        queue.lock_path.touch()
        serving.serve()
        assert queue.lock_path.exists()


def test_sweeps_share_the_cores_and_a_small_run_passes_a_large_one(machine):
    first, _ = machine.sweep(Claim(cores=5, host_memory=1, max_parallel=1), name="a")
    small = Claim(cores=3, host_memory=1, max_parallel=1)
    second, runs = machine.sweep(Claim(cores=4, host_memory=1), small, name="b")
    first()
    assert second() == ["waits for 4 cores, with 0 of 8 free", None]
    assert states(runs) == ["queued", "starting"]


def test_evaluations_and_runs_take_turns_for_the_same_room(machine, home):
    first, [run] = machine.sweep(Claim(cores=6, host_memory=1), name="a")
    second, _ = machine.sweep(Claim(cores=1, host_memory=1, max_parallel=2), name="b")
    third, _ = machine.sweep(Claim(cores=3, host_memory=1), name="c")
    first()
    done = Event()
    with closing(EvaluationQueue()) as queue:
        claim = Claim(cores=3, host_memory=1, max_parallel=2)
        evaluations = [queue.add("b", claim, lambda: done.wait(60)) for _ in range(2)]
        queue.step()
        assert evaluations[0].waits_for == "waits for 3 cores, with 2 of 8 free"
        update(run, Ended(Ending(state=State.FINISHED)))
        queue.step()
        assert second() == ["waits for another run to end (launcher.max_parallel=2)"]
        assert third() == ["waits for 3 cores, with 2 of 8 free"]
        done.set()
        wait_for(lambda: all(each.outcome() for each in evaluations))
        queue.step()
        assert second() == third() == [None]


def test_a_killed_eval_command_holds_no_room(machine, home):
    dispatch, _ = machine.sweep(SMALL)
    queue = Queue(home, "eval+killed")
    os.close(queue.open())
    held = Occupant(claim=Claim(cores=8, host_memory=1), sweep="", host=queue.host)
    queue.post(QueueStatus(evaluations=[held]))
    assert dispatch() == [None]
    assert not list(home.glob(".queues/*"))


def test_a_slow_study_holds_up_no_run_and_gives_way_to_another_host(machine, monkeypatch, tmp_path):
    began, release, launched_in = Event(), Event(), Path.cwd()

    def stepper(folder, study, save):
        def step():
            monkeypatch.chdir(tmp_path)
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "changed by a step")
            began.set()
            release.wait(60)
            study.notes.append("decided too late")
            save()

        return step

    monkeypatch.setattr(controller, "_stepper", stepper)
    (folder := StudyFolder("s")).path.parent.mkdir(parents=True)
    thread = StudyThread(folder, "s")
    dispatch, runs = machine.sweep(*[Claim(cores=8, host_memory=1)] * 2, study=thread.keep_up)
    folder.path.mkdir()
    about = {"run": "", "checkpoint": "", "iteration": 0, "iterations": 1, "overrides": []}
    folder.write(Trial(name="s", score=Score(key="x", mode="max"), runs=[], **about))
    folder.change_request(dispatcher="s")
    dispatch()
    assert began.wait(60)
    update(runs[0], Ended(Ending(state=State.FINISHED)))
    dispatch()
    assert (machine.masks, machine.directory) == ({"s-0": None, "s-1": None}, launched_in)
    assert folder.has_controller()

    Queue(folder.path.parents[1], "s", "node-2").post(QueueStatus(dispatcher="far"))
    folder.change_request(dispatcher="far", host="node-2")
    release.set()
    wait_for(lambda: not thread.keep_up())
    assert (folder.has_controller(), folder.read().notes) == (True, [])


def test_host_memory_that_is_claimed_counts_before_it_is_taken(machine):
    dispatch, _ = machine.sweep(*[Claim(cores=1, host_memory=12 * GIB)] * 3)
    assert dispatch() == [None, None, "waits for 12.0 GiB of host memory, with 6.0 GiB free"]


def test_a_run_larger_than_the_machine_starts_once_that_is_nearly_empty(machine):
    dispatch, runs = machine.sweep(Claim(cores=64, host_memory=99 * GIB))
    machine.host_used = 20 * GIB
    assert dispatch() == ["waits for 27.2 GiB of host memory, with 12.0 GiB free"]
    machine.host_used = 2 * GIB
    dispatch()
    assert states(runs) == ["starting"]


def test_runs_spread_over_the_gpus_and_share_one_where_they_fit(machine):
    dispatch, runs = machine.sweep(*[on_gpu(10)] * 4)
    assert dispatch()[3] == "waits for 10.0 GiB of one GPU, with 8.0 GiB free"
    assert list(machine.masks.values()) == ["1", "0", "1"]

    # What a learner has taken of its claim isn't counted twice.
    update(runs[1], Training(learner_pid=2**22 + 1))
    machine.processes = [SimpleNamespace(pid=2**22 + 1, usedGpuMemory=9 * GIB)]
    machine.gpu_used[0] += 9 * GIB
    assert dispatch()[3] == "waits for 10.0 GiB of one GPU, with 8.0 GiB free"
    machine.gpu_used[0] -= 6 * GIB  # someone else's job ends
    dispatch()
    assert machine.masks["s-3"] == "0"


def test_only_the_visible_gpus_are_used_and_a_numbered_one_is_kept_to(machine, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,3")
    pinned = on_gpu(10, gpu_index=1)
    dispatch, runs = machine.sweep(pinned, pinned, on_gpu(10), gpus=["GPU-1", "GPU-0"])
    assert dispatch()[1] == "waits for 10.0 GiB of one GPU, with 8.0 GiB free"
    assert machine.masks == {"s-0": "7,3", "s-2": "7"}
    assert [runs[n].lifecycle().claim.gpu_uuid for n in (0, 2)] == ["GPU-0", "GPU-1"]


def test_a_gpu_whose_memory_cannot_be_read_takes_one_run(machine):
    dispatch, _ = machine.sweep(on_gpu(1), on_gpu(1), gpus=["GPU-a-slice"])
    assert dispatch() == [
        None,
        "waits for a GPU of its own, since their free memory can't be read or shared",
    ]


def test_a_run_that_is_held_or_cancelled_is_passed_over(machine):
    dispatch, runs = machine.sweep(SMALL, SMALL, SMALL)
    carry_out(runs[0], Pause())
    carry_out(runs[1], Kill())
    dispatch()
    assert states(runs) == ["paused", "stopped", "starting"]
    submit(runs[0], Resume())
    dispatch()
    assert states(runs) == ["starting", "stopped", "starting"]


def test_resumes_of_a_queued_run_add_up_and_change_what_it_waits_for(machine):
    dispatch, runs = machine.sweep(*[Claim(cores=6, host_memory=1)] * 2)
    assert dispatch() == [None, "waits for 6 cores, with 2 of 8 free"]
    overrides = ["experiment.threads=2", "experiment.lr=0.1"]
    for override in overrides:
        submit(runs[1], Resume(overrides=[override]))
    dispatch()
    assert (states(runs), runs[1].lifecycle().claim.cores) == (["starting"] * 2, 2)
    assert [x.command for x in runs[1].mailbox.pending()] == [Resume(overrides=overrides)]


def test_a_claim_follows_the_plan_and_a_resumes_overrides():
    memory = Forecast(host_peak=3 * GIB, gpu_peak=5 * GIB, host={}, gpu={"weights": 5 * GIB})
    chosen = {"train_device": "cuda:0", "sampling_device": "cuda:0", "precision": "fp32"}
    gpu_machine = Machine(**chosen, threads=4, gpu_uuid="GPU-0")
    claim = claim_of(compose(["launcher.max_parallel=3"]), gpu_machine, memory)
    assert claim == Claim(cores=4, host_memory=3 * GIB, gpu_memory=7 * GIB, max_parallel=3)

    on_cpu = compose(["experiment.train_device=cpu", "experiment.threads=2"])
    moved = claim_on_resume(on_cpu, Progress(machine=gpu_machine, memory=memory), claim)
    assert moved == Claim(cores=2, host_memory=3 * GIB)
    numbered = compose(["experiment.train_device=cuda:1"])
    unstarted = claim_on_resume(numbered, Progress(memory=memory), claim)
    assert unstarted == Claim(cores=4, host_memory=3 * GIB, gpu_memory=7 * GIB, gpu_index=1)


def test_another_users_code_is_not_started_with_the_dispatchers_rights(machine, monkeypatch):
    dispatch, [run] = machine.sweep(Claim(cores=1, host_memory=1))
    run.code.folder.mkdir()
    monkeypatch.setattr(os, "getuid", lambda: run.path.stat().st_uid + 1)
    dispatch()
    assert (machine.masks, run.status().state) == ({}, State.FAILED)
    assert "hasn't trusted this run's code" in run.status().error
