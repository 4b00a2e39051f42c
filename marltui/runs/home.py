"""The folder of all runs, and how a run is named and found."""

import os
import random
import re
from pathlib import Path

import platformdirs

from marltui.errors import UsageError, suggest
from marltui.runs.run import MANIFEST, Run

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_ADJECTIVES = (
    "amber", "bold", "brisk", "calm", "deft", "eager", "fair", "glad", "hardy", "jolly", "keen",
    "lucid", "merry", "noble", "plucky", "quiet", "rapid", "sunny", "tidy", "vivid", "warm",
)  # fmt: skip
_ANIMALS = (
    "badger", "crane", "dingo", "egret", "finch", "gecko", "heron", "ibex", "koala", "lemur",
    "marten", "newt", "otter", "puffin", "quail", "raven", "stoat", "tapir", "vole", "wren",
)  # fmt: skip


def home() -> Path:
    chosen = os.environ.get("MARLTUI_HOME")
    return Path(chosen).expanduser() if chosen else platformdirs.user_data_path("marltui")


def folder_names() -> list[str]:
    """Of everything in the home that may be a run."""
    try:
        return sorted(name for name in os.listdir(home()) if name[0] != ".")  # noqa: PTH208 (speed)
    except OSError:
        return []


def all_runs() -> list[Run]:
    root = home()
    return [Run(root / name) for name in folder_names() if _is_run_folder(root / name)]


def find_run(reference: str) -> Run:
    """By id, `last`, the path of a run folder, or a unique prefix of an id."""
    if _NAME.fullmatch(reference) and _is_run_folder(home() / reference):
        return Run(home() / reference)
    runs = all_runs()
    if reference == "last" and runs:
        return max(runs, key=lambda run: run.status().created)
    if reference and _is_run_folder(Path(reference)):
        return Run(Path(os.path.abspath(reference)))  # noqa: PTH100 (a link must stay a link)

    matches = [run for run in runs if reference and run.id.startswith(reference)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UsageError(f"{reference!r} could be {' or '.join(run.id for run in matches[:8])}.")
    way_out = suggest(reference, [run.id for run in runs]) or "Start one with `marltui launch`."
    raise UsageError(f"There is no run {reference!r} in {home()}. {way_out}")


def _is_run_folder(path: Path) -> bool:
    """Other tools write a `run.json` too, and `rm` must not take their folders for runs."""
    # Unlike `Path.is_file`, this doesn't raise on a folder of someone else's that is closed.
    return all(os.path.isfile(path / name) for name in (MANIFEST, "supervisor.json"))  # noqa: PTH113


def check_name(name: str | None) -> None:
    if name is not None and (not _NAME.fullmatch(name) or name == "last"):
        raise UsageError(
            f"{name!r} can't name a run. Use up to 64 letters, digits, dots, _ and -, "
            "starting with a letter or digit, and not `last`."
        )
    if name is not None and (home() / name).exists():
        raise _taken(name)


def _taken(name: str) -> UsageError:
    return UsageError(f"The name {name} is taken. Choose another, or `marltui resume {name}`.")


def make_run_folder(name: str | None) -> Run:
    """An empty folder, under the given name or a made-up one."""
    check_name(name)
    home().mkdir(parents=True, exist_ok=True)
    tries = 0
    while True:
        path = home() / (name or _made_up_name(numbered=tries > 20))
        try:
            path.mkdir(mode=0o755)
        except FileExistsError:
            if name is not None:
                raise _taken(name) from None
            tries += 1
        else:
            return Run(path)


def _made_up_name(numbered: bool) -> str:
    name = f"{random.choice(_ADJECTIVES)}-{random.choice(_ANIMALS)}"
    return f"{name}-{random.randrange(100_000)}" if numbered else name
