"""NVML's functions as a machine with one GPU answers them."""

from types import SimpleNamespace

import pynvml

from marltui.hardware import gpus

GIB = 2**30


def install_gpu(monkeypatch, processes=(), **replaced):
    """`processes` holds pairs of pid and bytes."""
    running = [SimpleNamespace(pid=pid, usedGpuMemory=used) for pid, used in processes]
    functions = {
        "nvmlDeviceGetCount": lambda: 1,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUUID": lambda _: "GPU-1234",
        "nvmlDeviceGetName": lambda _: "Test GPU",
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(used=6 * GIB, total=24 * GIB),
        "nvmlDeviceGetUtilizationRates": lambda _: SimpleNamespace(gpu=80, memory=30),
        "nvmlDeviceGetComputeMode": lambda _: pynvml.NVML_COMPUTEMODE_DEFAULT,
        "nvmlDeviceGetTemperature": lambda *_: 60,
        "nvmlDeviceGetComputeRunningProcesses": lambda _: running,
    }
    monkeypatch.setattr(gpus, "_driver_loaded", lambda: True)
    for name, function in (functions | replaced).items():
        monkeypatch.setattr(pynvml, name, function)
