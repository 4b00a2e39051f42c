"""Training runs again from scratch, from their own config, changes and code."""

import re
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from marltui import formatting
from marltui.client.create import Draft
from marltui.client.launch import launch_draft
from marltui.client.origin import Origin
from marltui.client.packs.importing import unpacked
from marltui.client.replay import later_code, replay_config
from marltui.client.sources import pin_once, with_pinned
from marltui.client.sweep import enqueue, members_for
from marltui.config.checks.extras import check_installed
from marltui.config.code import code_in, file_of
from marltui.config.commands import Resume, Set, Unknown
from marltui.config.composing.compose import compose, with_keys
from marltui.config.dotted import flattened, key_of
from marltui.config.live import is_live
from marltui.config.reading.request import read_overrides
from marltui.config.schedule import entry_for
from marltui.config.schema import Config
from marltui.errors import MarltuiError, UsageError
from marltui.launchers.slurm import has_slurm
from marltui.processes import scratch_folder
from marltui.runs.home import check_name, find_runs, find_sweep, is_prefix, make_sweep_folders
from marltui.runs.run import Run
from marltui.runs.state.provenance import Setting, fingerprints
from marltui.runs.state.records import State
from marltui.runs.studies import claim_sweep_name
from marltui.runs.trust import require_trust, trust
from marltui.supervisor.provenance import surroundings

_LENGTH = {"experiment.max_n_iters", "experiment.max_n_frames"}
# A resume may have changed these keys, which say where a run trains and what it writes down.
_INCIDENTAL = re.compile(
    r"launcher\..*|task\.label|(groups\..+|experiment)\.\w+_device|experiment\.(threads|kernels"
    r"|capture|render|loggers|project_name|wandb_extra_kwargs.*|create_json|save_folder"
    r"|parallel_collection|checkpoint_at_end)"
)


class Rerun(NamedTuple):
    sweep: str | None
    runs: list[Run]


def rerun(reference: str, overrides: Sequence[str], name: str | None) -> Rerun:
    """Train a run, a sweep or a pack's runs again. Returns at once, as `launch` does."""
    check_name(name)
    if Path(reference).is_file() and is_prefix(reference):  # a run's name never means a file
        with unpacked(Path(reference)) as runs:
            for run in runs:  # naming the pack is agreeing
                trust(run)
            return _start(runs, overrides, name, as_sweep=len(runs) > 1)
    return _start(find_runs([reference]), overrides, name, bool(find_sweep(reference)))


def _start(
    runs: Sequence[Run], overrides: Sequence[str], name: str | None, as_sweep: bool
) -> Rerun:
    recipes = [_recipe(run, overrides) for run in runs]
    require_trust(runs)
    here, drafts, first_with = surroundings(), [], dict[tuple[str, ...], Origin]()
    for run, (values, notices) in zip(runs, recipes, strict=True):
        origin = Origin.of(run, run.code.after(run.progress().changes))
        # Runs with the same code share a mirror, so that their algorithm is described only once.
        with first_with.setdefault(origin.code_key, origin).as_it_was():
            config = _config(values, overrides, run)
        if config.launcher.name == "slurm" and not has_slurm():
            config = config.model_copy(update={"launcher": config.launcher.as_local()})
            notices.append("This machine has no Slurm, so it trains here.")
        notices.append(_environment(run, here, on_slurm=config.launcher.name == "slurm"))
        drafts.append(Draft(config, partial(_prepare, run, notices), origin=origin))
    if not as_sweep:
        return Rerun(None, [launch_draft(drafts[0], name)])

    launchers = [each.config.launcher for each in drafts]
    if any(x.name == "slurm" for x in launchers) and any(x != launchers[0] for x in launchers):
        raise UsageError("These runs had different launchers. Choose one, like launcher=local.")
    claim_sweep_name(name)
    typed = {key_of(text) for text in overrides}
    swept = [[x for x in run.manifest().swept if key_of(x) not in typed] for run in runs]
    members = members_for(drafts, swept)
    sweep, folders = make_sweep_folders(name, len(runs))
    enqueue(sweep, folders, members)
    return Rerun(sweep, folders)


def _recipe(run: Run, overrides: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The values of a config that repeats the run, and notices. Raises if no config can."""
    _check_repeatable(run)
    values, notices = replay_config(run)[0], list[str]()
    launched, at_once = flattened(with_keys(values, {}).plain()), {}
    for change in run.progress().changes:
        typed = change.command.overrides if isinstance(change.command, Resume) else []
        for key, value in read_overrides(typed).values:
            if is_live(key, values) and not key.startswith("task."):
                continue
            if change.iteration == 0:
                launched[key] = at_once[key] = value
            elif _INCIDENTAL.fullmatch(key):
                notices.append(f"It keeps the {key} that {run.id} was launched with.")
            elif key not in launched or launched[key] != value:
                raise MarltuiError(
                    f"{run.id} can't be rerun: a resume or a fork changed {key} at iteration "
                    f"{change.iteration}, which a schedule can't. Train to there, and do the same."
                )
    values = with_keys(values, at_once).plain()

    status = run.status()
    if _LENGTH & {key_of(text) for text in overrides}:  # or the schedule would overrule the user
        for entry in (x for x in values["schedule"] if x["set"]):
            entry["set"] = {key: x for key, x in entry["set"].items() if key not in _LENGTH}
        values["schedule"] = [x for x in values["schedule"] if x["set"] != {}]
    elif status.state is State.STOPPED and status.iteration:
        end = Set(values={"experiment.max_n_iters": status.iteration})
        values["schedule"].append(entry_for(status.iteration, end))
        notices.append(f"It ends at iteration {status.iteration}, where {run.id} was stopped.")
    return values, notices


def _check_repeatable(run: Run) -> None:
    manifest, why = run.manifest(), None
    if manifest.imported_from:
        why = "it was imported from BenchMARL's logs, and marltui didn't train it"
    elif manifest.command:
        why = "marltui keeps no copy of a trainer of your own. Start it with `marltui exec`"
    elif later := later_code(run):
        why = f"it took new code at iteration {later[0]}, and a rerun has one code throughout"
    elif any(isinstance(each.command, Unknown) for each in run.progress().changes):
        why = "it had a change that this marltui doesn't know. Upgrade marltui"
    elif run.code.launched() is None and (edited := _edited_without_a_copy(run)):
        why = f"it kept no copy of its code, and {formatting.some(edited)} has changed or is gone"
    if why:
        raise MarltuiError(f"{run.id} can't be rerun: {why}.")


def _edited_without_a_copy(run: Run) -> list[str]:
    """A run from before there were copies has the checksums of the files that its config names."""
    named = filter(None, map(file_of, code_in(run.launch_config()).values()))
    now = fingerprints({str(file): file for file in named if file.is_file()})
    then = [setting.code for setting in run.provenance().settings]
    return sorted({name for code in then for name in code if now.get(name) != code[name]})


def _config(values: dict[str, Any], overrides: Sequence[str], run: Run) -> Config:
    if overrides:  # which may be any that a launch takes, and so are put on a file
        with tempfile.NamedTemporaryFile("w", suffix=".yaml", dir=scratch_folder()) as file:
            yaml.safe_dump(values, file, sort_keys=False)
            config = compose(overrides, Path(file.name))
    else:
        config = with_keys(values, {})
    check_installed(config)
    return with_pinned(config, {k: x.reference for k, x in pin_once([config], run.path).items()})


def _prepare(original: Run, notices: Sequence[str], run: Run) -> None:
    # What `auto` chose for the original decides how sums round.
    run.write_progress(run.progress().model_copy(update={"machine": original.progress().machine}))
    for notice in dict.fromkeys([f"It is a rerun of {original.id}.", *notices]):
        run.say("notice", notice)


def _environment(original: Run, now: Setting, on_slurm: bool) -> str:
    if not (settings := original.provenance().settings):
        return "The original recorded no packages or hardware, so there are none to compare."
    differences: dict[str, None] = {}
    for then in settings:  # it may have been resumed elsewhere
        # The node's hardware isn't known yet, and the code is the copy's at any commit.
        same = {"git": then.git} | ({"hardware": then.hardware} if on_slurm else {})
        differences |= dict.fromkeys(now.model_copy(update=same).changes_since(then, every=True))
    if differences:
        return f"The environment differs: {'; '.join(differences)}."
    return f"The packages {'' if on_slurm else 'and the hardware '}are the same as they were."
