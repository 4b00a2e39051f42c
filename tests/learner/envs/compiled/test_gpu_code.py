"""Each scenario's code for a GPU assembles, which takes no GPU."""

import shutil
import subprocess

import pytest
import torch

from marltui.config.composing.compose import compose
from marltui.config.sections import catalog
from marltui.learner.envs.compiled.builder import Builder
from marltui.learner.envs.grouped import EnvSettings
from marltui.learner.machine_code import target_for

UNCOMPILED = ("custom", "discovery", "football", "sampling", "joint_passage", "joint_passage_size")
TASKS = [x for x in catalog.options("task") if x.startswith("vmas/") and x[5:] not in UNCOMPILED]


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs NVIDIA's ptxas")
@pytest.mark.parametrize("task", TASKS)
def test_a_scenarios_ptx_assembles(task, tmp_path):
    settings = EnvSettings(compose([f"task={task}"]).task, 2, 0, torch.device("cpu"), True)
    with torch.no_grad():
        variant, *_ = Builder(settings).trace(target_for(torch.device("cuda"))).variants
    for code in filter(None, (variant.step, variant.observe)):
        (file := tmp_path / "kernel.ptx").write_bytes(code.binary.code)
        words = ["ptxas", "--compile-only", "-O0", "-arch=sm_90", file, "-o", tmp_path / "cubin"]
        assert subprocess.run(words, capture_output=True, text=True).stderr == ""
