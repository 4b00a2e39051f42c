"""`marltui tasks`, and `marltui setup` for the one simulator that pip can't install."""

import hashlib
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Annotated, Literal

import typer

from marltui.cli.arguments import JsonOption
from marltui.cli.output import print_json, print_table
from marltui.config.checks import extras
from marltui.config.sections import catalog
from marltui.errors import MarltuiError

MELTINGPOT = "dm-meltingpot==2.4.1"
MELTINGPOT_SHA256 = "572e3512b089ced24e3e4fe17857d54029d5937d3d8c0c0b5e32229d02f609f7"


def tasks(as_json: JsonOption = False) -> None:
    """List the tasks, and how to install those that aren't.

    Example:
      marltui tasks | grep vmas/
    """
    listed, rows = [], []
    for name in catalog.options("task"):
        extra = extras.extra_for(name)
        step = extra.install_step if extra and not extra.installed else None
        listed.append(
            {"name": name, "installed": not step, "extra": extra and extra.name, "install": step}
        )
        rows.append((name, f"needs: {step}" if step else "installed"))
    if as_json:
        print_json(listed)
    else:
        print_table(rows)


def setup(
    what: Annotated[Literal["meltingpot", "track"], typer.Argument(metavar="meltingpot|track")],
) -> None:
    """Fetch MeltingPot's substrates, or copy the marltui_track module into this folder.

    Examples:
      marltui setup meltingpot
      marltui setup track
    """
    _copy_track() if what == "track" else _fetch_meltingpot()


def _copy_track() -> None:
    import marltui_track

    if (target := Path("marltui_track")).exists():
        raise MarltuiError(f"{target.absolute()} is there already. To renew it, delete it first.")
    source = Path(marltui_track.__file__).parent
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    print(f"Copied it to {target.absolute()}.")


def _fetch_meltingpot() -> None:
    """Unpack MeltingPot's source, since installing it would bring its bots and their TensorFlow."""
    if (present := extras.meltingpot_folder()) is not None:
        print(f"MeltingPot is already in {present}.")
        return
    target = extras.MELTINGPOT_FOLDER
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        download = [sys.executable, "-m", "pip", "download", "--no-deps", "-d", folder, MELTINGPOT]
        done = subprocess.run(download, capture_output=True, text=True, check=False)
        if done.returncode:
            last_line = done.stderr.strip().rpartition("\n")[2]
            raise MarltuiError(f"pip couldn't download {MELTINGPOT}. {last_line}")
        [archive] = Path(folder).iterdir()
        if hashlib.sha256(archive.read_bytes()).hexdigest() != MELTINGPOT_SHA256:
            raise MarltuiError(f"The download of {MELTINGPOT} isn't the file that was published.")
        with tarfile.open(archive) as source:
            source.extractall(folder, filter="data")
        [package] = Path(folder).glob("*/meltingpot")
        (package.parent / "LICENSE").rename(package / "LICENSE")
        package.rename(target)
    print(f"Unpacked MeltingPot into {target}.")
