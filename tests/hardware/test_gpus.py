"""NVML's oddities, against a stand-in, and the real one where there is a GPU."""

import os
from types import SimpleNamespace

import pynvml
import pytest

from marltui.hardware import gpus
from marltui.hardware.gpus import GpuMemory, read_gpus
from marltui.hardware.readings import READINGS, Sensor, recorded_readings
from marltui.runs.control.status import Status
from marltui.runs.state.records import Machine, State
from marltui.runs.storage.files import write_record
from tests.hardware.stand_in import GIB, install_gpu
from tests.support import stored_run


def raising(code):
    def refuse(*_):
        raise pynvml.NVMLError(code)

    return refuse


def learner_on(uuid, pid):
    machine = Machine(
        train_device="cuda:0", sampling_device="cpu", precision="fp32", threads=1, gpu_uuid=uuid
    )
    return Status(id="a", path=".", state=State.RUNNING, pid=pid, machine=machine)


def test_a_gpu_is_read_with_each_processs_share(monkeypatch):
    install_gpu(monkeypatch, processes=[(7, GIB), (8, 2 * GIB)])
    shares = {7: GIB, 8: 2 * GIB}
    assert read_gpus(pid=8) == [
        GpuMemory(0, "GPU-1234", "Test GPU", 6 * GIB, 24 * GIB, 2 * GIB, shares, 0.8, 60)
    ]


@pytest.mark.parametrize("processes", [[(8, None)], [(91234, GIB)]], ids=["wsl", "container"])
def test_a_share_that_nvml_withholds_is_unknown_rather_than_zero(monkeypatch, processes):
    install_gpu(monkeypatch, processes)
    assert [(gpu.used, gpu.process) for gpu in read_gpus(pid=8)] == [(6 * GIB, None)]


@pytest.mark.parametrize("code", [pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_NOT_SUPPORTED])
def test_a_gpu_under_mig_is_listed_without_what_it_refuses(monkeypatch, code):
    refused = ("MemoryInfo", "ComputeRunningProcesses", "UtilizationRates")
    install_gpu(monkeypatch, **{f"nvmlDeviceGet{name}": raising(code) for name in refused})
    assert read_gpus(pid=8) == [GpuMemory(0, "GPU-1234", "Test GPU", None, None, None, celsius=60)]


def test_a_run_is_matched_to_its_gpu_by_uuid_rather_than_by_order_or_pid(monkeypatch, tmp_path):
    # CUDA's first is NVML's second. On the other, a process outside the container has the same pid.
    install_gpu(
        monkeypatch,
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetUUID=lambda index: f"GPU-{index}",
        nvmlDeviceGetComputeRunningProcesses=lambda index: [
            SimpleNamespace(pid=8, usedGpuMemory=(5, 1)[index] * GIB)
        ],
    )
    readings, status = Sensor(tmp_path).read(), learner_on("GPU-1", pid=8)
    assert ([x.index for x in readings.gpus_of(status)], readings.held_by(status)) == ([1], GIB)


def test_a_paused_learner_still_shows_the_memory_of_its_context(monkeypatch, tmp_path):
    install_gpu(monkeypatch, [(8, GIB // 2)])
    paused = learner_on("GPU-1234", pid=8).model_copy(update={"state": State.PAUSED})
    assert Sensor(tmp_path).read().held_by(paused) == GIB // 2


def test_a_gpu_that_has_fallen_off_the_bus_doesnt_hide_the_others(monkeypatch):
    lost = raising(pynvml.NVML_ERROR_GPU_IS_LOST)
    install_gpu(
        monkeypatch,
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetHandleByIndex=lambda index: index or lost(),
    )
    assert [gpu.index for gpu in read_gpus()] == [1]


def test_without_a_driver_there_are_no_gpus(monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", raising(pynvml.NVML_ERROR_DRIVER_NOT_LOADED))
    monkeypatch.setattr(gpus, "_driver_loaded", gpus._driver_loaded.__wrapped__)
    assert read_gpus() == []


def test_what_the_supervisor_records_is_what_a_viewer_reads(monkeypatch):
    install_gpu(monkeypatch, [(os.getpid(), GIB)])
    run = stored_run("a")
    assert recorded_readings(run.path) is None
    write_record(run.path / READINGS, Sensor(run.path).read(os.getpid()))
    readings = recorded_readings(run.path)
    assert readings.gpus == read_gpus(os.getpid())
    assert 0 < readings.memory.process < readings.memory.total
    assert 0 < readings.disk_used < readings.disk_total


@pytest.mark.gpu
def test_the_real_nvml_sees_what_torch_allocates():
    import torch

    uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}"

    def used():
        torch.cuda.synchronize()
        return next(gpu.used for gpu in read_gpus() if gpu.uuid == uuid)

    torch.ones(1, device="cuda")  # the context comes first
    before, block = used(), torch.ones(GIB, dtype=torch.uint8, device="cuda")
    assert used() - before == pytest.approx(block.numel(), rel=0.1)


def test_the_temperature_is_read_once_the_older_call_is_gone(monkeypatch):
    install_gpu(monkeypatch, nvmlDeviceGetTemperatureV=lambda *_: 70)
    monkeypatch.delattr(pynvml, "nvmlDeviceGetTemperature")
    assert read_gpus()[0].celsius == 70
