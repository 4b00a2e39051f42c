"""The user's command as a child process, and the line to `marltui_track` within it."""

import json
import os
import select
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import marltui_track
from marltui.config.composing.external import split_variables
from marltui.errors import UsageError
from marltui.learner.external.output import Output
from marltui.processes import anchored, scratch_folder
from marltui.vault import reveal

POLL_SECONDS = 0.1
# The most bytes that a socket's path may have.
LONGEST_ADDRESS = 100


class UserProcess:
    """The command is in the learner's process group, so whatever ends that group ends it."""

    def __init__(self, command: list[str], folder: str, restored: Path | None) -> None:
        self._stack = ExitStack()
        scratch = scratch_folder()
        address = scratch / "track"
        if len(bytes(address)) > LONGEST_ADDRESS:
            address = anchored(scratch) / "track"
        # The module goes alone, since the command's Python may not suit marltui's other packages.
        shutil.copytree(Path(marltui_track.__file__).parent, scratch / "marltui_track")
        self._server = self._stack.enter_context(socket.socket(socket.AF_UNIX))
        self._server.bind(str(address))
        self._server.listen()
        self._connection: socket.socket | None = None
        self._received = b""
        given, command = split_variables(reveal(command))
        inherited = os.environ | given
        paths = filter(None, [inherited.get("PYTHONPATH"), str(scratch)])
        variables = {
            "PYTHONPATH": os.pathsep.join(paths),
            "PYTHONUNBUFFERED": "1",
            "MARLTUI_TRACK": str(address),
            "MARLTUI_RESTORED": str(restored or ""),
        }
        try:
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env=inherited | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        except OSError as error:
            self.close()
            place = f" in {folder}" * (error.filename == folder)
            raise UsageError(f"Can't run {command[0]}{place}: {error.strerror}.") from None
        assert self.process.stdout is not None
        self.output = Output(self.process.stdout)

    @property
    def is_tracked(self) -> bool:
        return self._connection is not None

    def receive(self) -> dict[str, Any] | None:
        """Returns None after a moment of silence. Only the first process to call is heard."""
        if b"\n" not in self._received:
            listened = filter(None, [self._server, self._connection])
            for ready in select.select(list(listened), [], [], POLL_SECONDS)[0]:
                self._read(ready)
        line, whole, rest = self._received.partition(b"\n")
        if not whole:
            return None
        self._received = rest
        message: dict[str, Any] = json.loads(line)
        return message

    def send(self, **order: Any) -> None:
        with suppress(OSError):  # its exit tells the rest
            if self._connection is not None:
                self._connection.sendall(json.dumps(order).encode() + b"\n")

    def close(self) -> None:
        self._stack.close()

    def _read(self, ready: socket.socket) -> None:
        if ready is self._server:
            connection, _ = ready.accept()
            if self._connection is None:
                self._connection = self._stack.enter_context(connection)
            else:
                connection.close()
            return
        data = b""
        with suppress(ConnectionError):
            data = ready.recv(2**20)
        self._received += data
        if not data:
            self._connection = None
