"""Starting a search, going on with one, and what it has found."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from marltui.client.commands import broadcast, remove
from marltui.client.studies import revive, start_controller, steer
from marltui.config import extras, limits
from marltui.config.commands import Kill, Resume
from marltui.config.compose import compose
from marltui.config.ranges import ranges_in, split_ranges
from marltui.config.schema import Config
from marltui.errors import UsageError
from marltui.runs.checkpoints import Score
from marltui.runs.home import check_sweep_name, runs_of, unused_name
from marltui.runs.lock import take_lock
from marltui.runs.studies import Candidate, Method, Search, StudyFolder
from marltui.studies.search import SearchController, overrides_of

SEEDS, CONFIRMED, ROUNDS = 1, 3, 5


def start_search(
    overrides: Sequence[str],
    file: Path | None,
    *,
    name: str | None = None,
    trials: int | None = None,
    frames: int | None = None,
    hours: float | None = None,
    method: Method = "tpe",
    seeds: int = SEEDS,
    confirm: int = CONFIRMED,
    rounds: int = ROUNDS,
) -> StudyFolder:
    """Returns once its first runs are queued. One of that name goes on, with the new limits."""
    extras.SEARCH.require("marltui search")
    wishes = {"trials": trials, "frames": frames, "hours": hours}
    wishes = {key: value for key, value in wishes.items() if value is not None}
    limits.check_sweep((trials or 0) * seeds)
    if name and runs_of(name) and isinstance(earlier := StudyFolder(name).read(), Search):
        return _go_on(earlier, overrides, wishes)
    check_sweep_name(name)
    if trials is None:
        raise UsageError("Say how many settings to try, like --trials 20.")
    if method == "pbt" and (trials < 2 or seeds > 1):
        raise UsageError("pbt takes a population of two --trials or more, each of one seed.")
    from_file = ranges_in(file) if file else []
    config = _checked([*from_file, *overrides], file)
    search = Search(
        name=name or unused_name(),
        score=Score(
            key=config.experiment.score or "team_return", mode=config.experiment.score_mode
        ),
        method=method,
        overrides=list(overrides),
        file=str(file.absolute()) if file else None,
        ranges=from_file,
        seeds=seeds,
        confirm=confirm,
        rounds=min(rounds, config.iterations_left(0, 0)),
        working_directory=str(Path.cwd()),
    )
    _begin(folder := StudyFolder(search.name), search, wishes)
    return folder


def controller_for(folder: StudyFolder, search: Search) -> SearchController:
    from marltui.studies.halving import Halving  # brings Optuna, which is an extra
    from marltui.studies.population import Population

    return (Population if search.method == "pbt" else Halving)(folder, search)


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
    about = {"run": candidate.runs[0], "overrides": overrides_of(candidate)}
    return about | candidate.model_dump(include=shown)


def _checked(overrides: Sequence[str], file: Path | None) -> Config:
    """Each range at its ends, with the others at their first. Returns the first of these."""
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
    return configs[0]


def _begin(folder: StudyFolder, search: Search, wishes: dict[str, Any]) -> None:
    """The first step is taken here, so that a config that can't work leaves nothing behind."""
    folder.remove()  # whatever is left of one whose runs were deleted by hand
    folder.path.mkdir(parents=True)
    lock = take_lock(folder.lock_path)
    assert lock is not None, "nobody else knows of the folder yet"
    try:
        folder.change_wish(**wishes)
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


def _go_on(search: Search, overrides: Sequence[str], wishes: dict[str, Any]) -> StudyFolder:
    folder, name = StudyFolder(search.name), search.name
    if overrides and list(overrides) != search.overrides:
        raise UsageError(f"{name} searches over other settings. Choose another name.")
    if search.method == "pbt" and wishes.get("trials") not in (None, folder.wish().trials):
        raise UsageError(f"{name} is a population, whose size can't change.")
    folder.change_wish(**wishes)
    if search.state == "finished":
        revive(folder, even_if_ended=True)
    else:
        list(steer(name, runs_of(name), Resume(same_code=True), lambda _: None))
    return folder
