"""Hands a learner or a job over to the tests' fork server, and waits for it. See `server.py`."""

import os
import sys


def hand_over(address):
    import json
    import signal
    import socket

    descriptors = [int(x.name) for x in list(os.scandir("/proc/self/fd")) if os.path.lexists(x)]
    request = {
        "arguments": sys.orig_argv[4:],
        "variables": dict(os.environ),
        "path": sys.path,
        "umask": os.umask(0),
        "descriptors": descriptors,
        "pid": os.getpid(),
    }
    directory = os.open(".", os.O_RDONLY)
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.connect(address)
    socket.send_fds(connection, [json.dumps(request).encode()], [directory, *descriptors])
    fork = int(connection.recv(32))
    for each in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(each, lambda number, _: os.kill(fork, number))
    if (status := int(connection.recv(32))) < 0:
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


module = sys.orig_argv[4] if sys.orig_argv[1:4] == ["-P", "-u", "-m"] else None
# The learner under `exec` loads no torch, and only it is given no tunables.
trains = module == "marltui.learner" and "GLIBC_TUNABLES" in os.environ
if (trains or module == "marltui.learner.jobs") and "TESTS_FORK_SERVER" in os.environ:
    hand_over(os.environ["TESTS_FORK_SERVER"])
