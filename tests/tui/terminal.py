"""A real terminal: tmux, on a socket of its own."""

import re
import shlex
import subprocess

import psutil

from tests.support import wait_for


class Terminal:
    def __init__(self, socket, *command):
        self._socket = socket
        self.tmux("new-session", "-d", "-x", "80", "-y", "24", shlex.join(map(str, command)))

    def tmux(self, *arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self._socket, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True).stdout

    def send(self, *keys):
        self.tmux("send-keys", *keys)

    def see(self, pattern):
        try:
            return wait_for(lambda: re.search(pattern, self.tmux("capture-pane", "-p")))
        except AssertionError:
            shown = self.tmux("capture-pane", "-p")
            raise AssertionError(f"{pattern!r} never showed on:\n{shown}") from None

    def process(self):
        return psutil.Process(int(self.tmux("display-message", "-p", "#{pane_pid}")))
