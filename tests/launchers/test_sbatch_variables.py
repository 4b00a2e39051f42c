"""What reaches sbatch of the user's variables. A script stands for it."""

import os

import pytest

from marltui.client.launch import launch
from marltui.config.composing.compose import compose

MEMORY = {"MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU"}
GPUS = {"GPUS", "GPUS_PER_NODE", "GPUS_PER_SOCKET", "GPUS_PER_TASK"}
ALWAYS = {"JOB_NAME", "OUTPUT", "ERROR", "OPEN_MODE", "ARRAY_INX", "SIGNAL", "TIMELIMIT", "WAIT"}
ALWAYS |= {"REQUEUE", "NO_REQUEUE"}
OTHERS = {"PARTITION", "ACCOUNT", "QOS", "CONSTRAINT", "CPUS_PER_GPU", "EXCLUSIVE", "WCKEY"}
OTHERS |= {"CLUSTERS", "REQ_SWITCH", "WAIT4SWITCH", "BURST_BUFFER", "RESERVATION"}
BOTH = "gpu:a100:2,tmp:9G"


@pytest.mark.parametrize(
    ("key", "displaced", "gres"),
    [
        ("timeout_min=5", set(), BOTH),
        ("mem_gb=2", MEMORY, BOTH),
        ("constraint=fast", {"CONSTRAINT"}, BOTH),
        ("cpus_per_task=2", {"CPUS_PER_GPU"}, BOTH),
        ("gpus_per_node=1", GPUS, "tmp:9G"),
        ("gpus_per_node=0", GPUS, "tmp:9G"),
        ("additional_parameters={gres:'gpu:1'}", GPUS, None),
        ("additional_parameters={gres:'tmp:1G'}", set(), None),
        ("additional_parameters={mem-per-cpu:1G,exclusive:false}", {*MEMORY, "EXCLUSIVE"}, BOTH),
        (
            "additional_parameters={switches:1,bb:x}",
            {"REQ_SWITCH", "WAIT4SWITCH", "BURST_BUFFER"},
            BOTH,
        ),
        ("additional_parameters={clusters:far}", {"CLUSTERS", "SLURM_CLUSTERS"}, BOTH),
    ],
)
def test_a_key_displaces_its_variable_and_its_rivals(tmp_path, monkeypatch, key, displaced, gres):
    sbatch = f"env > {tmp_path}/given; echo Submitted batch job 7"
    for name, script in {"sbatch": sbatch, "srun": "", "squeue": ""}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    for name in MEMORY | GPUS | ALWAYS | OTHERS:
        monkeypatch.setenv(f"SBATCH_{name}", "1")
    monkeypatch.setenv("SBATCH_GRES", BOTH)
    monkeypatch.setenv("SLURM_CLUSTERS", "near")

    launch(compose(["launcher=slurm", f"launcher.{key}"]))
    lines = (tmp_path / "given").read_text().splitlines()
    ours = (x.removeprefix("SBATCH_") for x in lines if x.startswith(("SBATCH_", "SLURM_CLUSTERS")))
    given = dict(line.split("=") for line in ours)
    assert given.pop("GRES", None) == gres
    assert given.keys() == (MEMORY | GPUS | OTHERS | {"SLURM_CLUSTERS"}) - displaced
