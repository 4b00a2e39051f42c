import pynvml
import pytest

from marltui.hardware.gpus import GpuMemory, read_gpus
from tests.hardware.stand_in import GIB, install_gpu


def test_a_gpu_is_read_with_one_processs_share(monkeypatch):
    install_gpu(monkeypatch, processes=[(7, GIB), (8, 2 * GIB)])
    assert read_gpus(pid=8) == [GpuMemory(0, "GPU-1234", "Test GPU", 6 * GIB, 24 * GIB, 2 * GIB)]


@pytest.mark.parametrize("processes", [[(8, None)], [(91234, GIB)]], ids=["wsl", "container"])
def test_a_share_that_nvml_withholds_is_unknown_rather_than_zero(monkeypatch, processes):
    install_gpu(monkeypatch, processes)
    assert [(gpu.used, gpu.process) for gpu in read_gpus(pid=8)] == [(6 * GIB, None)]


def test_a_gpu_under_mig_is_listed_without_its_memory(monkeypatch):
    def deny(_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)

    install_gpu(
        monkeypatch, nvmlDeviceGetMemoryInfo=deny, nvmlDeviceGetComputeRunningProcesses=deny
    )
    assert read_gpus(pid=8) == [GpuMemory(0, "GPU-1234", "Test GPU", None, None, None)]
