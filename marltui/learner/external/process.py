"""The user's command as a child process, and the line to `marltui_track` within it."""

import json
import os
import select
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import marltui_track
from marltui.errors import UsageError

POLL_SECONDS = 0.1


class UserProcess:
    """It is in the learner's process group, so whatever ends that ends it."""

    def __init__(self, command: list[str], folder: str, restored: Path | None) -> None:
        self._stack = ExitStack()
        scratch = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="marltui-")))
        # Alone in a folder, since the command's Python may not suit marltui's other packages.
        shutil.copytree(Path(marltui_track.__file__).parent, scratch / "marltui_track")
        self._server = self._stack.enter_context(socket.socket(socket.AF_UNIX))
        self._server.bind(str(scratch / "track"))
        self._server.listen()
        self._connection: socket.socket | None = None
        self._received = b""
        paths = filter(None, [os.environ.get("PYTHONPATH"), str(scratch)])
        variables = {
            "PYTHONPATH": os.pathsep.join(paths),
            "PYTHONUNBUFFERED": "1",
            "MARLTUI_TRACK": str(scratch / "track"),
            "MARLTUI_RESTORED": str(restored or ""),
        }
        try:
            self.process = subprocess.Popen(command, cwd=folder, env=os.environ | variables)
        except OSError as error:
            self.close()
            raise UsageError(f"Can't run {command[0]}: {error.strerror}.") from None

    @property
    def is_tracked(self) -> bool:
        return self._connection is not None

    def receive(self) -> dict[str, Any] | None:
        """None if it has said nothing for a moment. Only the first process to call is heard."""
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
