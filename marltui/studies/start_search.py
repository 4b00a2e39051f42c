"""Starting a search, going on with one, and what it has found."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from marltui.client.commands import broadcast, remove
from marltui.client.studies import revive, start_controller, steer
from marltui.config import extras, limits
from marltui.config.commands import Kill, Resume
from marltui.config.compose import compose
from marltui.config.files import read_file
from marltui.config.ranges import ranges_in, split_ranges
from marltui.config.schema import Config
from marltui.errors import UsageError
from marltui.runs.checkpoints import Score
from marltui.runs.files import write_whole
from marltui.runs.home import check_sweep_name, folder_names, runs_of, unused_name
from marltui.runs.lock import take_lock
from marltui.runs.run import sweep_in
from marltui.runs.sources import find_source
from marltui.runs.studies import SEARCH_OPTIONS, Candidate, Search, StudyFolder
from marltui.studies.controller import controller_for


def start_search(
    overrides: Sequence[str],
    file: Path | None,
    *,
    name: str | None = None,
    trials: int | None = None,
    frames: int | None = None,
    hours: float | None = None,
    **options: Any,
) -> StudyFolder:
    """Returns once its first runs are queued. One of that name goes on, with the new limits.

    `options` are among `SEARCH_OPTIONS`. None stands for the default.
    """
    extras.SEARCH.require("marltui search")
    wishes = {"trials": trials, "frames": frames, "hours": hours}
    wishes, options = ({k: x for k, x in y.items() if x is not None} for y in (wishes, options))
    if name and runs_of(name) and isinstance(earlier := StudyFolder(name).read(), Search):
        return _go_on(
            earlier, options | ({"overrides": list(overrides)} if overrides else {}), wishes
        )
    check_sweep_name(name)
    if strangers := [each for each in folder_names() if name and sweep_in(each) == name]:
        raise UsageError(f"The run {strangers[0]} would pass for one of its. Choose another name.")
    if trials is None:
        raise UsageError("Say how many settings to try, like --trials 20.")
    options = SEARCH_OPTIONS | options
    limits.check_sweep(trials * options["seeds"])
    if options["method"] == "pbt" and (trials < 2 or options["seeds"] > 1):
        raise UsageError("pbt takes a population of two --trials or more, each of one seed.")
    from_file = ranges_in(file) if file else []
    config, *_ = _checked([*from_file, *overrides], file)
    ranged = [each.key for each in split_ranges([*from_file, *overrides])[0]]
    sources = {key: find_source(x) for key, x in config.other_runs.items() if key not in ranged}
    experiment = config.experiment
    options["rounds"] = min(options["rounds"], config.iterations_left(0, 0))
    search = Search(
        name=name or unused_name(),
        score=Score(key=experiment.score or "team_return", mode=experiment.score_mode),
        overrides=list(overrides),
        file=str(file.absolute()) if file else None,
        pinned=[f"{key}='{source.reference}'" for key, source in sources.items()],
        ranges=from_file,
        working_directory=str(Path.cwd()),
        **options,
    )
    _begin(folder := StudyFolder(search.name), search, wishes)
    return folder


def report(folder: StudyFolder, search: Search) -> dict[str, Any]:
    """What `search --json` prints. The best one's score is the confirmed one, if there is one."""
    trials = [*map(_described, search.candidates)]
    best = None if search.best is None else dict(trials[search.best])
    if best is not None and best["confirmed"] is not None:
        best |= {"score": best["confirmed"], "search_score": best["score"]}
    about = search.model_dump(include={"name", "method", "state", "error"})
    config = str(folder.best_path) if search.state == "finished" else None
    return about | {"metric": search.score.key, "best": best, "trials": trials, "config": config}


def _described(candidate: Candidate) -> dict[str, Any]:
    shown = {"score", "frames", "state", "error", "runs", "confirmed", "confirming"}
    about = {"run": candidate.runs[0], "overrides": candidate.overrides}
    return about | candidate.model_dump(include=shown)


def _checked(overrides: Sequence[str], file: Path | None) -> list[Config]:
    """Each range at its ends, with the others at their first."""
    ranges, plain = split_ranges(overrides)
    if not ranges:
        example = "'experiment.lr=tag(log,interval(1e-4,1e-2))'"
        raise UsageError(f"There is nothing to search over. Give a range, like {example}.")
    for each in ranges:
        if each.key == "seed" or each.key.startswith(("launcher", "experiment.score")):
            raise UsageError(f"{each.key} can't be searched over. For several seeds, see --seeds.")
    firsts = [f"{each.key}={each.extremes[0]}" for each in ranges]
    others = [f"{each.key}={value}" for each in ranges for value in each.extremes[1:]]
    configs = [compose([*plain, *firsts, *last], file) for last in ([], *([x] for x in others))]
    for config in configs:
        extras.check_installed(config)
        length = config.iterations_left(0, 0) * config.frames_per_iteration
        evaluated = (config.experiment.score or "").startswith("eval_")
        if evaluated and config.experiment.evaluation_interval > length:
            raise UsageError("The score is never measured: lower experiment.evaluation_interval.")
    return configs


def _begin(folder: StudyFolder, search: Search, wishes: dict[str, Any]) -> None:
    """The first step is taken here, so that a config that can't work leaves nothing behind."""
    folder.remove()  # whatever is left of one whose runs were deleted by hand
    folder.path.mkdir(parents=True)
    lock = take_lock(folder.lock_path)
    assert lock is not None, "nobody else knows of the folder yet"
    try:
        folder.change_wish(**wishes)
        search.file = search.file and _frozen(Path(search.file), search, folder)
        controller_for(folder, search).advance(folder.wish())
        if not runs_of(search.name):
            raise UsageError(next((x.error for x in search.candidates if x.error), "No run fits."))
        folder.write(search)
        start_controller(folder, lock)
    except BaseException:
        list(broadcast(runs := runs_of(search.name), Kill()))
        remove(runs)
        folder.remove()
        raise
    finally:
        os.close(lock)


def _frozen(file: Path, search: Search, folder: StudyFolder) -> str:
    """A copy with all that it includes, so that a later edit reaches no candidate.

    It is the file itself if the overrides choose among options that lie beside it.
    """
    request, copy = read_file(file, []), folder.path / "config.yaml"
    values = request.choices | dict(request.values)
    write_whole(copy, yaml.safe_dump(values, sort_keys=False))
    given = [*search.ranges, *search.overrides]
    with suppress(UsageError):
        if _checked(given, copy) == _checked(given, file):
            return str(copy)
    return str(file)


def _go_on(search: Search, given: dict[str, Any], wishes: dict[str, Any]) -> StudyFolder:
    folder, name = StudyFolder(search.name), search.name
    limits.check_sweep(wishes.get("trials", 0) * search.seeds)
    if differing := [key for key, value in given.items() if getattr(search, key) != value]:
        raise UsageError(
            f"{name} has other {differing[0]}, which can't change. Choose another name."
        )
    if search.method == "pbt" and wishes.get("trials") not in (None, folder.wish().trials):
        raise UsageError(f"{name} is a population, whose size can't change.")
    folder.change_wish(**wishes)
    if search.state == "finished":
        folder.change_wish(state="running")
        revive(folder, even_if_ended=True)
    else:
        list(steer(name, runs_of(name), Resume(same_code=True), lambda _: None))
    return folder
