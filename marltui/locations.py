"""Where marltui keeps things."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    """The folder of all runs."""
    chosen = os.environ.get("MARLTUI_HOME")
    return Path(chosen).expanduser() if chosen else platformdirs.user_data_path("marltui")


def user_state() -> Path:
    """For what no other user may write, even where they share a home."""
    return platformdirs.user_state_path("marltui")
