"""Telling that a config file is a run's or a search's, and so stands for that one's code."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from marltui import formatting
from marltui.client.code import keep_code
from marltui.client.origin import Origin
from marltui.client.replay import shown_config
from marltui.config.code import code_in
from marltui.config.composing.compose import compose
from marltui.config.reading.files import content_of
from marltui.config.schema import Config
from marltui.errors import MarltuiError, UsageError
from marltui.runs.code.store import CodeCopy, CodeStore
from marltui.runs.home import all_runs, home
from marltui.runs.migrations.studies import keeper_of_code
from marltui.runs.run import Run
from marltui.runs.state.identity import folders_of, manifest_in
from marltui.runs.state.records import MANIFEST
from marltui.runs.studies import Search, study_in
from marltui.runs.trust import require_trust

_HEADING = re.compile(
    r"(?m)^# From the run (?P<name>.+)\+(?P<identity>[0-9a-f]+), with the code (?P<id>[0-9a-f]+)\."
)
_WAY_OUT = "For your code as it is now, add --new-code."


def heading_for(run: Run, replay: bool) -> str:
    """Returns the comment that leads from a printed config to its code, if the run has any."""
    if (copy := _copy_for(run, as_launched=replay)) is None:
        return ""
    name = run.id if run.location.parent.resolve() == home().resolve() else run.location
    return f"# From the run {name}+{run.manifest().identity}, with the code {copy.id}.\n"


def compose_stored(
    overrides: Sequence[str], file: Path | None, new_code: bool
) -> tuple[Config, Origin | None]:
    with as_it_was(origin := origin_of(file, new_code)):
        return compose(overrides, file), origin


def as_it_was(origin: Origin | None) -> AbstractContextManager[None]:
    return origin.as_it_was() if origin else nullcontext()


def origin_of(file: Path | None, new_code: bool) -> Origin | None:
    """Returns None for a config of the user's own."""
    if file is None:
        return None
    try:
        origin = _beside(file.resolve()) or _of_a_saved_one(file)
    except UsageError:
        if new_code:
            return None
        raise
    if origin and origin.run and origin.copy and not new_code:
        require_trust([origin.run])
    return origin and replace(origin, new_code=new_code)


def _copy_for(run: Run, as_launched: bool) -> CodeCopy | None:
    changes = run.progress().changes
    return run.code.after([x for x in changes if not as_launched or x.iteration == 0])


def _beside(file: Path) -> Origin | None:
    folder = file.parent
    if file.name in ("config.yaml", "launch.yaml") and manifest_in(folder):
        run = Run(folder)
        is_first = file.name == "launch.yaml"
        return Origin.of(run, run.code.launched() if is_first else _copy_for(run, False))
    if file.name != "best.yaml" or not isinstance(search := study_in(folder), Search):
        return None
    manifests = sorted(folder.parents[1].glob(f"*/{MANIFEST}"))
    members = (
        x.parent for x in manifests if (y := manifest_in(x.parent)) and y.sweep == search.name
    )
    first = next(map(Run, members), None)
    keeper = keeper_of_code(folder, first.path if first else None)
    copy = CodeStore(keeper / "code").launched()
    return Origin(search.name, keeper, copy, search.working_directory, first)


def _of_a_saved_one(file: Path) -> Origin | None:
    if not file.is_file():  # a pipe can be read only once
        return None
    values = content_of(file)
    if heading := _HEADING.search(file.read_text(errors="replace")):
        return _by_heading(heading, values, file)
    is_whole = values.keys() >= {"seed", "task", "critic_model", "experiment", "launcher"}
    if not (is_whole and code_in(values)):
        return None
    # A config has no heading if it is JSON or a plain copy.
    found = {each.code_key: each for each in _with_config(values)}
    if len(found) > 1:
        names = formatting.some([each.name for each in found.values()])
        raise UsageError(
            f"{file} is the config of {names}, whose code differs. Launch the config.yaml in the "
            f"folder of the one that you mean. {_WAY_OUT}"
        )
    return next(iter(found.values()), None)


def _by_heading(heading: re.Match[str], values: dict[str, Any], file: Path) -> Origin | None:
    name, copy_id = heading["name"], heading["id"]
    own = folders_of(heading["identity"], home() / name, home())
    for folder in [*own, *(x.parents[1] for x in home().glob(f"[!.]*/code/{copy_id}.json"))]:
        with suppress(MarltuiError, OSError):
            origin = Origin.of(run := Run(folder), run.code.read(copy_id))
            if folder in own or origin.covered(values):
                return origin
    with tempfile.TemporaryDirectory() as scratch:
        keep_code(store := CodeStore(Path(scratch, "code")), [values])
        if (now := store.launched()) and now.id == copy_id:
            return None
    raise UsageError(
        f"{file} is the config of {name}, which isn't in {home()}, and your code isn't what that "
        f"ran. Import the run's pack. {_WAY_OUT}"
    )


def _with_config(values: dict[str, Any]) -> Iterator[Origin]:
    for run in all_runs():
        with suppress(MarltuiError, OSError):
            if not (run.code.folder.exists() and run.config().get("seed") == values["seed"]):
                continue
            if values in (run.config(), shown_config(run, replay=False)[0]):
                yield Origin.of(run, _copy_for(run, as_launched=False))
            elif values in (run.launch_config(), shown_config(run, replay=True)[0]):
                yield Origin.of(run, _copy_for(run, as_launched=True))
