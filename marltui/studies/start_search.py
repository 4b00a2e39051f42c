"""Starting a search, going on with one, and what it has found."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from marltui.client.commands import discard
from marltui.client.stored_config import as_it_was, origin_of
from marltui.client.studies import start_controller, steer
from marltui.config import limits
from marltui.config.checks import extras
from marltui.config.commands import Resume
from marltui.config.composing.compose import compose
from marltui.config.composing.ranges import ranges_in, split_ranges
from marltui.config.dotted import changes_the_game
from marltui.config.reading.files import read_file
from marltui.config.schema import Config
from marltui.errors import UsageError
from marltui.runs.home import folder_names, runs_of, unused_name
from marltui.runs.run import sweep_in
from marltui.runs.state.checkpoints import Score
from marltui.runs.studies import SEARCH_OPTIONS, Candidate, Search, StudyFolder, claim_sweep_name
from marltui.studies.controller import controller_for
from marltui.studies.project import Project
from marltui.studies.scores import TEAM_RETURN
from marltui.vault import hide_as_in

_BUDGET: tuple[str, ...] = ("trials", "frames", "hours")


def start_search(
    overrides: Sequence[str],
    file: Path | None,
    *,
    name: str | None = None,
    say: Callable[[str], None] = lambda notice: None,
    new_code: bool = False,
    **options: Any,
) -> StudyFolder:
    """Returns once the first runs are queued. A search of that name goes on, with new limits.

    `options` are `trials`, `frames`, `hours` and the keys of `SEARCH_OPTIONS`. None is the default.
    """
    extras.SEARCH.require("marltui search")
    options = {key: value for key, value in options.items() if value is not None}
    budget = {key: options.pop(key) for key in _BUDGET if key in options}
    earlier = StudyFolder(name).read_current() if name and "/" not in name else None
    if isinstance(earlier, Search) and earlier.members():
        if overrides:
            options["overrides"] = hide_as_in(overrides, earlier.overrides)
        return _go_on(earlier, options, budget)
    claim_sweep_name(name)
    if strangers := [each for each in folder_names() if name and sweep_in(each) == name]:
        raise UsageError(f"The run {strangers[0]} would pass for one of its. Choose another name.")
    if (trials := budget.get("trials")) is None:
        raise UsageError("Say how many settings to try, like --trials 20.")
    options = SEARCH_OPTIONS | options
    limits.check_sweep(trials * options["seeds"])
    if options["method"] == "pbt" and (trials < 2 or options["seeds"] > 1):
        raise UsageError("pbt takes a population of two --trials or more, each of one seed.")
    with as_it_was(origin := origin_of(file, new_code)):
        from_file = ranges_in(file) if file else []
        corners = _corners([*from_file, *overrides])
        config, *_ = configs = [_checked(corner, file) for corner in corners]
        files = [x for corner in corners for x in read_file(file, corner).files] if file else []
    experiment, (ranges, _) = config.experiment, split_ranges([*from_file, *overrides])
    of_the_game = [x.key for x in ranges if changes_the_game(x.key) or x.key.endswith(".plays")]
    if of_the_game and not experiment.score:
        raise UsageError(
            f"{of_the_game[0]} changes the game, so the best return would only find the easiest. "
            "Set experiment.score to a metric that means the same in each, like a win rate."
        )
    options["rounds"] = min(options["rounds"], config.iterations_left(0, 0))
    search = Search(
        name=name or unused_name(),
        score=Score(key=experiment.score or TEAM_RETURN, mode=experiment.score_mode),
        score_is_open=not experiment.score,
        overrides=hide_as_in(overrides, configs),
        file=str(file.absolute()) if file else None,
        ranges=hide_as_in(from_file, configs),
        working_directory=str(Path.cwd()),
        **options,
    )
    folder = StudyFolder(search.name)
    folder.path.mkdir(0o755, parents=True)
    try:
        folder.change_request(**budget)
        for notice in dict.fromkeys(Project(folder, search).keep(configs, files, origin)):
            say(notice)
        _begin(folder, search)
    except BaseException:
        folder.remove()
        discard(runs_of(search.name))
        raise
    return folder


def report(folder: StudyFolder, search: Search) -> dict[str, Any]:
    """What `search --json` prints. The best one's score is the confirmed one, if there is one."""
    candidates = [*map(_described, search.candidates)]
    best = None if search.best is None else dict(candidates[search.best])
    if best is not None and best["confirmed"] is not None:
        best |= {"score": best["confirmed"], "search_score": best["score"]}
    about = search.model_dump(include={"name", "method", "state", "error", "by_final"})
    config = str(folder.best_path) if search.state == "finished" else None
    found = {"metric": search.score.key, "best": best, "trials": candidates, "config": config}
    return about | found


def _described(candidate: Candidate) -> dict[str, Any]:
    shown = {"score", "frames", "state", "error", "runs", "confirmed", "confirming"}
    about = {"run": candidate.runs[0], "overrides": candidate.overrides}
    return about | candidate.model_dump(include=shown)


def _corners(overrides: Sequence[str]) -> list[list[str]]:
    """Overrides that put each range at its ends, with the other ranges at their first value."""
    ranges, plain = split_ranges(overrides)
    if not ranges:
        example = "'experiment.lr=tag(log,interval(1e-4,1e-2))'"
        raise UsageError(f"There is nothing to search over. Give a range, like {example}.")
    for each in ranges:
        if each.key == "seed" or each.key.startswith(("launcher", "experiment.score")):
            raise UsageError(f"{each.key} can't be searched over. For several seeds, see --seeds.")
    firsts = [f"{each.key}={each.extremes[0]}" for each in ranges]
    others = [f"{each.key}={value}" for each in ranges for value in each.extremes[1:]]
    return [[*plain, *firsts, *last] for last in ([], *([x] for x in others))]


def _checked(overrides: Sequence[str], file: Path | None) -> Config:
    extras.check_installed(config := compose(overrides, file))
    length = config.iterations_left(0, 0) * config.frames_per_iteration
    evaluated = (config.experiment.score or "").startswith("eval_")
    if evaluated and config.experiment.evaluation_interval > length:
        raise UsageError("The score is never measured: lower experiment.evaluation_interval.")
    return config


def _begin(folder: StudyFolder, search: Search) -> None:
    """Take the first step here, so that a config that can't work is refused at the launch.

    The step saves nothing, or a viewer would take the search for one that has lost its controller.
    """
    controller_for(folder, search, save=lambda: None).advance(folder.request())
    if not runs_of(search.name):
        raise UsageError(next((x.error for x in search.candidates if x.error), "No run fits."))
    folder.write(search)
    start_controller(folder)


def _go_on(search: Search, given: dict[str, Any], budget: dict[str, Any]) -> StudyFolder:
    folder, name = StudyFolder(search.name), search.name
    limits.check_sweep(budget.get("trials", 0) * search.seeds)
    if differing := [key for key, value in given.items() if getattr(search, key) != value]:
        raise UsageError(
            f"{name} has other {differing[0]}, which can't change. Choose another name."
        )
    if search.method == "pbt" and budget.get("trials") not in (None, folder.request().trials):
        raise UsageError(f"{name} is a population, whose size can't change.")
    folder.change_request(**budget)
    if search.state == "finished":
        folder.change_request(state="running")
        start_controller(folder, even_if_ended=True)
    else:
        list(steer(name, runs_of(name), Resume(same_code=True), lambda _: None))
    return folder
