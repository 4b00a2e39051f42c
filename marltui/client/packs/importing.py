"""Making runs of a pack: all of them, or none."""

import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from marltui.client.packs.archive import extract_archive
from marltui.errors import MarltuiError, UsageError
from marltui.runs.control.lifecycle import Ended
from marltui.runs.home import (
    all_or_none,
    all_runs,
    check_name,
    home,
    is_name,
    make_run_folder,
    runs_of,
)
from marltui.runs.run import Run, sweep_in
from marltui.runs.state.identity import identity_in, manifest_in
from marltui.runs.state.records import Manifest
from marltui.runs.storage.access import mask_for
from marltui.runs.storage.files import DamagedFileError
from marltui.runs.studies import claim_sweep_name


class Imported(NamedTuple):
    run: Run
    note: str | None = None


@contextmanager
def unpacked(file: Path) -> Iterator[list[Run]]:
    """A pack's runs, checked, in a hidden folder of the home that lasts as long as the context."""
    home().mkdir(parents=True, exist_ok=True)
    (folder := home().absolute() / f".unpacked-{secrets.token_hex(4)}").mkdir(0o755)
    try:
        readers = mask_for(file, folder) & 0o044
        folder.chmod(folder.stat().st_mode & (0o7700 | readers | readers >> 2))
        index = extract_archive(file, folder)
        runs = [Run(folder / name) for name in index.runs]
        try:
            for run in runs:
                _make_ready(run, index.digest_of(run.id), folder.stat().st_mode & 0o777)
        except (DamagedFileError, FileNotFoundError) as error:
            path = error.path if isinstance(error, DamagedFileError) else Path(error.filename)
            raise MarltuiError(f"{file} is damaged, in {path.relative_to(folder)}.") from None
        yield runs
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def import_pack(file: Path, name: str | None = None) -> list[Imported]:
    """A run that the home has already stays as it is. `name` is for one run, or for one sweep."""
    with unpacked(file) as runs, ExitStack() as undo:
        names = _renamed(runs, name) if name else [run.id for run in runs]
        present = _present(runs, names, anywhere=name is None)
        new = [(run, x) for run, x in zip(runs, names, strict=True) if x not in present]
        _check_names(new, runs)
        for run, own in new:
            undo.enter_context(all_or_none([place := make_run_folder(own)]))
            run.path.replace(place.path)
        return [present.get(each) or Imported(Run(home() / each)) for each in names]


def _make_ready(run: Run, digest: str, mode: int) -> None:
    """Check a run, and mark it as a pack's whatever the pack says, since trust goes by that."""
    if not isinstance(run.lifecycle().phase, Ended):
        raise DamagedFileError(run.path / "supervisor.json")
    for read in (run.launch_config, run.config, run.labels, run.provenance):
        read()
    for each in (run, *map(Run, run.path.glob("sources/*"))):
        if not (each.path / "run.json").is_file():
            raise DamagedFileError(each.path / "run.json")
        each.write_manifest(each.manifest().model_copy(update={"pack": digest}))
        for check in (each.progress, each.code.copies, each.code.launched):
            check()
        for saved in each.checkpoints.saved():
            saved.verify()
    run.mailbox.create()
    for path in (run.log_path, run.lock_path, run.events.path):
        path.touch()
    for path in (run.path, *run.path.rglob("*")):
        path.chmod(mode if path.is_dir() or path.stat().st_mode & 0o100 else mode & 0o666)


def _renamed(runs: Sequence[Run], name: str) -> list[str]:
    sweeps = {run.sweep() for run in runs}
    if len(sweeps) > 1 or (sweeps == {None} and len(runs) > 1):
        raise UsageError("--name is for a pack of one run or one sweep, and this has more.")
    names = [name] if sweeps == {None} else [f"{name}-{x.id.rpartition('-')[2]}" for x in runs]
    if not all(map(is_name, [name, *names])):
        raise UsageError(f"{name!r} can't name a run or a sweep.")
    for run in runs if sweeps != {None} else ():
        run.write_manifest(run.manifest().model_copy(update={"sweep": name}))
    return names


def _present(runs: Sequence[Run], names: Sequence[str], anywhere: bool) -> dict[str, Imported]:
    """The runs that the home has, by their names in the pack. They may have been renamed."""
    others = {identity_in(x.path): x for x in all_runs() if anywhere and x.id not in names}
    present = {}
    for run, name in zip(runs, names, strict=True):
        identity, namesake = run.manifest().identity, Run(home() / name)
        own = namesake if identity_in(namesake.path) == identity else others.pop(identity, None)
        if own is not None:
            alias = f", as {own.id}" if own.id != name else ""
            note = f"{name} is here already{alias}, and stays as it is."
            if (theirs := run.progress().iteration) != (ours := own.status().iteration):
                note += f" It is at iteration {ours}, and the pack's at {theirs}."
            present[name] = Imported(own, note)
    return present


def _check_names(new: Sequence[tuple[Run, str]], packed: Sequence[Run]) -> None:
    sweeps = {sweep_in(name) for run, name in new if run.manifest().sweep == sweep_in(name)}
    theirs = [run.manifest() for run in packed]
    try:
        for taken in (name for _, name in new):
            check_name(taken)
        for taken in filter(None, sweeps):
            ours = filter(None, (manifest_in(run.path) for run in runs_of(taken)))
            if not any(_of_one_sweep(x, y) for x in ours for y in theirs if y.sweep == taken):
                claim_sweep_name(taken)
    except UsageError:
        raise UsageError(
            f"Nothing was imported, since another run or sweep has the name {taken}. Rename that, "
            "or import with --name."
        ) from None


def _of_one_sweep(one: Manifest, other: Manifest) -> bool:
    """A sweep has no identity of its own, and may come in several packs."""
    launch = {"command_line", "working_directory"}
    is_alike = one.model_dump(include=launch) == other.model_dump(include=launch)
    return one.identity == other.identity or (is_alike and one.swept != other.swept)
