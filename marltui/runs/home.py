"""The folder of all runs, and how a run is named and found."""

import os
import random
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from marltui.errors import MarltuiError, UsageError, suggest
from marltui.runs.run import MANIFEST, Run, sweep_in

LONGEST_ID = 64
_NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{LONGEST_ID - 1}}}")
MOST_SWEEP_CHARACTERS = 60  # which leaves room for a run's number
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
        statuses = (run.status() for run in runs)
        return Run(max(statuses, key=lambda each: (each.study != "trial", each.created)).path)
    if reference and _is_run_folder(Path(reference)):
        return Run(Path(os.path.abspath(reference)))  # noqa: PTH100 (a link must stay a link)

    matches = [run for run in runs if reference and run.id.startswith(reference)]
    if len(matches) > 1:  # a trial's forks are named after their run
        matches = [run for run in matches if run.status().study != "trial"] or matches
    if len(matches) == 1:
        return matches[0]
    if sweep := find_sweep(reference):
        raise UsageError(
            f"{sweep} is a sweep, and this takes one run. Name one, like {runs_of(sweep)[0].id}."
        )
    if matches:
        raise UsageError(f"{reference!r} could be {' or '.join(run.id for run in matches[:8])}.")
    way_out = suggest(reference, [run.id for run in runs]) or "Start one with `marltui launch`."
    raise UsageError(f"There is no run {reference!r} in {home()}. {way_out}")


def find_runs(names: Sequence[str]) -> list[Run]:
    """Each run once, where a sweep's name stands for all of its runs."""
    found = (runs_of(x) if (x := find_sweep(name)) else [find_run(name)] for name in names)
    return list({run.path: run for runs in found for run in runs}.values())


def find_sweep(reference: str) -> str | None:
    """By its name, or by a prefix of that which nothing else has."""
    if not _NAME.fullmatch(reference) or reference == "last" or _is_run_folder(home() / reference):
        return None
    if runs_of(reference):
        return reference
    begun = {sweep_in(name) or "" for name in folder_names() if name.startswith(reference)}
    if len(begun) != 1 or _is_run_folder(Path(reference)):
        return None
    name = begun.pop()
    return name if name.startswith(reference) and runs_of(name) else None


def runs_of(sweep: str) -> list[Run]:
    root, members = home(), []
    for name in folder_names():
        if sweep_in(name) == sweep:
            with suppress(MarltuiError, OSError):
                if (run := Run(root / name)).sweep():
                    members.append(run)
    return members


def sweep_names() -> set[str]:
    root, sweeps = home(), set()
    for name in folder_names():
        if (sweep := sweep_in(name)) and sweep not in sweeps:
            with suppress(MarltuiError, OSError):
                if Run(root / name).sweep():
                    sweeps.add(sweep)
    return sweeps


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
    if name is not None and ((home() / name).exists() or runs_of(name)):
        raise _taken(name)


def _taken(name: str) -> UsageError:
    return UsageError(f"The name {name} is taken. Choose another, or `marltui resume {name}`.")


def make_run_folder(name: str | None) -> Run:
    """An empty folder, under the given name or a made-up one."""
    check_name(name)
    while name is None:
        with suppress(UsageError):  # another launch has just made up the same one
            return _make_folder(unused_name())
    return _make_folder(name)


def check_sweep_name(name: str | None) -> None:
    check_name(name)
    if name is not None and len(name) > MOST_SWEEP_CHARACTERS:
        raise UsageError(f"A sweep's name can have {MOST_SWEEP_CHARACTERS} characters at most.")


def make_sweep_folders(name: str | None, n_runs: int) -> tuple[str, list[Run]]:
    """The sweep's name, and an empty folder for each run, numbered from 0."""
    check_sweep_name(name)
    name, digits = name or unused_name(), len(str(n_runs - 1))
    runs: list[Run] = []
    try:
        for number in range(n_runs):
            runs.append(_make_folder(f"{name}-{number:0{digits}}"))
    except BaseException:
        for run in runs:
            run.path.rmdir()
        raise
    return name, runs


@contextmanager
def all_or_none(runs: Sequence[Run]) -> Iterator[None]:
    """A launch that fails or is interrupted leaves no folder."""
    try:
        yield
    except BaseException:
        for run in runs:
            shutil.rmtree(run.path, ignore_errors=True)
        raise


def _make_folder(name: str) -> Run:
    home().mkdir(parents=True, exist_ok=True)
    try:
        (home() / name).mkdir(mode=0o755)
    except FileExistsError:
        raise _taken(name) from None
    return Run(home() / name)


def unused_name() -> str:
    """One that neither a run nor a sweep has."""
    names = folder_names()
    taken = {*names, *map(sweep_in, names)}
    pairs = [f"{adjective}-{animal}" for adjective in _ADJECTIVES for animal in _ANIMALS]
    while not (free := [name for name in pairs if name not in taken]):
        pairs = [f"{name}{random.randrange(100)}" for name in pairs]
    return random.choice(free)
