"""The folder of all runs, and how a run is named and found."""

import os
import random
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from marltui.errors import MarltuiError, UsageError, suggest
from marltui.locations import home as home
from marltui.runs.run import Run, sweep_in
from marltui.runs.state.records import MANIFEST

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


class NoSuchRunError(UsageError):
    pass


def folder_names() -> list[str]:
    """The names of everything in the home that may be a run."""
    try:
        return sorted(name for name in os.listdir(home()) if name[0] != ".")  # noqa: PTH208 (speed)
    except OSError:
        return []


def all_runs() -> list[Run]:
    root = home()
    return [Run(root / name) for name in folder_names() if _is_run_folder(root / name)]


def find_run(reference: str, *, whole: bool = False) -> Run:
    """Find a run by its id, `last`, the path of a run folder, or a unique prefix of an id.

    Whatever deletes, ends or overwrites asks for a `whole` name: `exp1` must not reach `exp10`.
    """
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
    if len(matches) == 1 and not whole:
        return matches[0]
    if sweep := find_sweep(reference, whole=whole):
        raise UsageError(
            f"{sweep} is a sweep, and this takes one run. Name one, like {runs_of(sweep)[0].id}."
        )
    if matches and whole:
        meant = find_sweep(reference) or " or ".join(run.id for run in matches[:8])
        raise NoSuchRunError(
            f"There is no run {reference!r}, and this takes a whole name. Did you mean {meant}?"
        )
    if matches:
        raise UsageError(f"{reference!r} could be {' or '.join(run.id for run in matches[:8])}.")
    way_out = suggest(reference, [run.id for run in runs]) or "Start one with `marltui launch`."
    raise NoSuchRunError(f"There is no run {reference!r} in {home()}. {way_out}")


def find_runs(names: Sequence[str], *, whole: bool = False) -> list[Run]:
    """Each run once, where a sweep's name stands for all of its runs."""
    found = (
        runs_of(x) if (x := find_sweep(name, whole=whole)) else [find_run(name, whole=whole)]
        for name in names
    )
    return list({run.path: run for runs in found for run in runs}.values())


def is_prefix(reference: str) -> bool:
    """True if the reference is no run's or sweep's whole name, nor `last` or a path."""
    is_run = any(map(_is_run_folder, (home() / reference, Path(reference))))
    return not (is_run or reference == "last" or runs_of(reference))


def find_sweep(reference: str, *, whole: bool = False) -> str | None:
    """Find a sweep by its name, or by a prefix of the name that nothing else has."""
    if not _NAME.fullmatch(reference) or reference == "last" or _is_run_folder(home() / reference):
        return None
    if runs_of(reference):
        return reference
    begun = {sweep_in(name) or "" for name in folder_names() if name.startswith(reference)}
    if whole or len(begun) != 1 or _is_run_folder(Path(reference)):
        return None
    name = begun.pop()
    return name if name.startswith(reference) and runs_of(name) else None


def runs_of(sweep: str) -> list[Run]:
    root = home()
    runs = (Run(root / name) for name in folder_names() if sweep_in(name) == sweep)
    return sorted(filter(_is_in_its_sweep, runs), key=number_in)


def _is_in_its_sweep(run: Run) -> bool:
    with suppress(MarltuiError, OSError):
        return run.sweep() is not None
    return False


def number_in(member: Run) -> int:
    return int(member.id.rpartition("-")[2])


def sweep_names() -> set[str]:
    root, sweeps = home(), set()
    for name in folder_names():
        if (sweep := sweep_in(name)) and sweep not in sweeps and _is_in_its_sweep(Run(root / name)):
            sweeps.add(sweep)
    return sweeps


def _is_run_folder(path: Path) -> bool:
    """Other tools write a `run.json` too, and `rm` must not take their folders for runs."""
    # Unlike `Path.is_file`, this doesn't raise on a folder of someone else's that is closed.
    return all(os.path.isfile(path / name) for name in (MANIFEST, "supervisor.json"))  # noqa: PTH113


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text)) and text != "last"


def check_name(name: str | None) -> None:
    if name is not None and not is_name(name):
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
    name = name or unused_name()
    return name, _make_numbered(name, range(n_runs), len(str(n_runs - 1)))


def add_sweep_folders(sweep: str, n_runs: int) -> list[Run]:
    """The numbers go on without a gap, as a Slurm array needs, and are padded as the first are."""
    numbers = [x.rpartition("-")[2] for x in folder_names() if sweep_in(x) == sweep]
    first = max(map(int, numbers)) + 1
    return _make_numbered(sweep, range(first, first + n_runs), min(map(len, numbers)))


def _make_numbered(name: str, numbers: range, digits: int) -> list[Run]:
    runs: list[Run] = []
    with all_or_none(runs):
        for number in numbers:
            runs.append(_make_folder(f"{name}-{number:0{digits}}"))
    return runs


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
    """Make up a name that neither a run nor a sweep has."""
    names = folder_names()
    taken = {*names, *map(sweep_in, names), *(x.name for x in home().glob(".studies/*"))}
    pairs = [f"{adjective}-{animal}" for adjective in _ADJECTIVES for animal in _ANIMALS]
    while not (free := [name for name in pairs if name not in taken]):
        pairs = [f"{name}{random.randrange(100)}" for name in pairs]
    return random.choice(free)
