"""A real Slurm of one node, with its own config, network and host name."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support import wait_for

NODE = "node-7"
CLIENTS = ("sbatch", "srun", "squeue", "scancel", "scontrol", "sinfo")
# A requeued job waits for its old credentials to expire, which by default takes two minutes.
CONFIG = """
ClusterName=test
SlurmctldHost={node}(127.0.0.2)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=15
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName={node} NodeAddr=127.0.0.2 CPUs=2 RealMemory=4000
PartitionName=main Nodes={node} Default=YES PriorityTier=1
PartitionName=urgent Nodes={node} PriorityTier=2
PartitionName=closed Nodes={node} State=DOWN
"""


class Cluster:
    """Its clients are scripts in `bin`, which note each call and enter its network."""

    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "bin"

    def __call__(self, client, *arguments):
        env = os.environ | {"SLURM_CONF": str(self.folder / "slurm.conf")}
        return subprocess.check_output([self.bin / client, *arguments], text=True, env=env).strip()

    def calls(self, client):
        return (self.folder / "calls").read_text().split().count(client)

    def fact(self, job, name):
        words = self("scontrol", "show", "job", job).split()
        return next(x.partition("=")[2] for x in words if x.startswith(f"{name}="))

    def cancel_all(self):
        self("scancel", "--user=root")
        wait_for(lambda: not self("squeue", "--noheader"))


@contextmanager
def running_cluster():
    needed = (*CLIENTS, "slurmctld", "slurmd", "munged", "unshare", "nsenter", "ip")
    if missing := [name for name in needed if not shutil.which(name)]:
        pytest.skip(f"needs Debian's slurm-wlm, munge and iproute2, and found no {missing[0]}")
    if os.geteuid() or subprocess.run(["unshare", "--net", "--uts", "true"]).returncode:
        pytest.skip("needs root, and the right to make a network namespace")
    with ExitStack() as stack:
        # A socket's path must be short.
        cluster = Cluster(folder := Path(stack.enter_context(tempfile.TemporaryDirectory())))
        for name in ("state", "spool", "bin"):
            (folder / name).mkdir()
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, node=NODE))
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "munge.key").chmod(0o600)

        def start(name, *command):
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
            daemon = subprocess.Popen(command, stdout=log, stderr=log, env=env)
            stack.enter_context(daemon)
            stack.callback(daemon.terminate)
            return daemon

        files = (f"--{x}-file={folder}/munge.{x}" for x in ("key", "pid", "seed"))
        script = (
            f"hostname {NODE} && ip link set lo up && ip addr add 127.0.0.2/8 dev lo && exec munged"
            f" --foreground --force --socket={folder}/munge.socket {' '.join(files)}"
        )
        munged = start("munged", "unshare", "--net", "--uts", "sh", "-c", script)
        wait_for(lambda: (folder / "munge.socket").exists() or munged.poll() is not None)
        assert munged.poll() is None, (folder / "munged.log").read_text()
        enter = ("nsenter", f"--target={munged.pid}", "--net", "--uts")
        for name in CLIENTS:
            (cluster.bin / name).write_text(
                f"#!/bin/sh\necho {name} >> {folder}/calls\n"
                f'exec {" ".join(enter)} {shutil.which(name)} "$@"\n'
            )
            (cluster.bin / name).chmod(0o755)
        for name in ("slurmctld", "slurmd"):
            start(name, *enter, name, "-D")
        wait_for(lambda: cluster("sinfo", "-h", "-p", "main", "-o", "%T") == "idle")
        yield cluster
