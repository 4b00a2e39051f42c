"""A job on another cluster. One node can't be two, so scripts stand for Slurm's clients."""

import os

from marltui.client.commands import carry_out
from marltui.client.launch import launch
from marltui.config.commands import Kill
from marltui.config.composing.compose import compose

CLIENTS = {
    "sbatch": 'echo "$SLURM_CLUSTERS $SBATCH_ACCOUNT [$SBATCH_PARTITION $SLURM_JOB_ID]"'
    " >> {calls}\necho Submitted batch job 7 on cluster far",
    "squeue": '[ "$1" = --clusters=far ] && printf "CLUSTER: far\\n7|PENDING|Priority\\n"; true',
    "scancel": 'echo "scancel $*" >> {calls}',
    "srun": "",
}


def test_the_sites_settings_reach_sbatch_and_the_job_is_followed_there(tmp_path, monkeypatch):
    for name, script in CLIENTS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n".format(calls=tmp_path / "calls"))
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    given = {"SLURM_CLUSTERS": "far", "SBATCH_ACCOUNT": "lab", "SBATCH_PARTITION": "slow"}
    for name, value in (given | {"SLURM_JOB_ID": "1"}).items():
        monkeypatch.setenv(name, value)

    run = launch(compose(["launcher=slurm", "launcher.partition=quick"]))
    assert run.status().activity == "Slurm job 7 is pending: Priority"
    carry_out(run, Kill())
    calls = (tmp_path / "calls").read_text().splitlines()
    assert calls == ["far lab [ ]", "scancel --clusters=far 7"]
