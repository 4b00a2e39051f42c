"""Imports torch once, and forks each learner and job that the tests start.

The import takes three seconds, and the tests start about a thousand such processes. The one that
marltui starts stays as the fork's stand-in, passing on signals and the exit status. A test that
depends on how a process starts, or on its id, is marked `fresh_processes`.
"""

import fcntl
import gc
import json
import os
import pickle
import runpy
import select
import signal
import socket
import sys
import tempfile
from contextlib import suppress

import numpy as np
import psutil
import torch

import marltui.learner.runtime.loop  # noqa: F401
from marltui.learner.disk_cache import cached
from marltui.learner.envs.compiled import factory


def trace_once(settings):
    """VMAS's own scenarios trace alike each time, which takes half a second."""
    if settings.task.name == "vmas/custom":
        return trace(settings)
    key = repr([settings.task.model_dump(exclude={"max_steps"}), settings.continuous])
    return pickle.loads(cached("traces", key, lambda: pickle.dumps(trace(settings))))


trace, factory._in_a_process_of_its_own = factory._in_a_process_of_its_own, trace_once


def serve(listener):
    """Returns in each fork, with what it was asked. Ends when the tests close its stdin."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            message, descriptors, *_ = socket.recv_fds(connection, 2**20, 64)
            if fork := os.fork():
                watch(fork, connection, descriptors)
            connection.close()
            return json.loads(message), descriptors
        connection.close()
    sys.exit()


def watch(fork, connection, descriptors):
    """The fork and its stand-in end together."""
    try:
        for each in descriptors:
            os.close(each)
        connection.send(b"%d" % fork)
        select.select([connection, os.pidfd_open(fork)], [], [])
        with suppress(ProcessLookupError):
            os.kill(fork, signal.SIGKILL)
            os.killpg(fork, signal.SIGKILL)
        connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))
    finally:
        os._exit(0)


def become(request, descriptors):
    os.setsid()
    os.fchdir(descriptors[0])
    moved = [fcntl.fcntl(each, fcntl.F_DUPFD, 512) for each in descriptors[1:]]
    for each in descriptors:
        os.close(each)
    for each, number in zip(moved, request["descriptors"], strict=True):
        os.dup2(each, number)
        os.close(each)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    os.environ.clear()
    os.environ.update(request["variables"])
    os.umask(request["umask"])
    os.getppid = psutil.Process(request["pid"]).ppid
    sys.path[:], sys.argv, tempfile.tempdir = request["path"], request["arguments"], None
    # Or a run that forgot to seed them would still repeat.
    np.random.seed()
    torch.seed()
    if patch := os.environ.get("TESTS_PATCH"):
        runpy.run_path(patch)
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    gc.freeze()
    become(*serve(socket.socket(fileno=int(sys.argv[1]))))
