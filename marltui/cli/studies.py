"""`marltui try` and `marltui search`"""

from typing import Annotated, Any

import typer
import yaml

from marltui import formatting
from marltui.cli.arguments import (
    ConfigOption,
    JsonOption,
    NewCodeOption,
    OverridesArgument,
    RunArgument,
    TrustOption,
)
from marltui.cli.dashboard import open_sweep
from marltui.cli.launch import DetachOption, WaitOption, manner_of
from marltui.cli.output import print_json, print_table, say, show
from marltui.client.studies import cancel, watch
from marltui.errors import MarltuiError
from marltui.runs.home import find_run
from marltui.runs.studies import (
    SEARCH_OPTIONS,
    TRIAL_ITERATIONS,
    TRIAL_SEEDS,
    Method,
    Search,
    StudyFolder,
    Trial,
    trials_of,
)


def _option(name: str, about: str, **checks: Any) -> Any:
    """An option that defaults to None, so that a search which goes on can tell if it was given."""
    return typer.Option(help=f"{about} Default: {SEARCH_OPTIONS[name]}.", **checks)


def try_change(
    reference: RunArgument,
    overrides: OverridesArgument = None,
    iterations: Annotated[
        int, typer.Option(metavar="N", min=1, help="For each fork, in the run's batches.")
    ] = TRIAL_ITERATIONS,
    seeds: Annotated[int, typer.Option(metavar="K", min=2, help="Pairs of forks.")] = TRIAL_SEEDS,
    score: Annotated[
        str | None, typer.Option(metavar="KEY", help="Default: experiment.score, or the return.")
    ] = None,
    adopt: Annotated[bool, typer.Option("--adopt", help="Apply it, if it is better.")] = False,
    keep: Annotated[bool, typer.Option("--keep", help="Keep the forks, whole.")] = False,
    cancelling: Annotated[bool, typer.Option("--cancel", help="End the run's trials.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Print its name and return.")] = False,
    _trust: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Find out whether a change helps, on forks, while the run trains on.

    \b
    Examples:
      marltui try last experiment.lr=3e-4
      marltui try last experiment.share_policy_params=false --iterations 50 --adopt
    """
    from marltui.studies.start_trial import start_trial  # brings Hydra and NumPy

    run = find_run(reference, whole=cancelling or adopt)
    if cancelling:
        if not (going := [folder for folder, trial in trials_of(run) if not trial.ended]):
            raise MarltuiError(f"{run.id} has no trial going.")
        for folder in going:
            cancel(folder)
        names = [folder.name for folder in going]
        print_json({"cancelled": names}) if as_json else print(f"Cancelled {', '.join(names)}.")
        return
    options: dict[str, Any] = {"score": score, "adopt": adopt, "keep": keep, "say": say}
    folder = start_trial(run, overrides or [], iterations, seeds, **options)
    if isinstance(queued := folder.read(), Trial):  # a change of the batch size may take more
        iterations = queued.iterations
    say(f"Queued {2 * seeds} forks of {iterations} iterations as the trial {folder.name}.")
    try:
        *_, trial = [folder.read()] if detach else watch(folder)
    except KeyboardInterrupt:
        say(f"\nCancelling {folder.name}.")
        cancel(folder)
        raise
    assert isinstance(trial, Trial)
    if trial.ended and trial.verdict is None:
        raise MarltuiError(trial.error or f"{trial.name} was cancelled.")
    if as_json:
        print_json(trial.model_dump(mode="json"))
    else:
        show(trial.name if detach else str(trial))
    for note in trial.notes:
        say(note)
    if trial.verdict == "unclear" and not trial.notes:
        say("More --seeds narrow the interval, and more --iterations give the change longer.")


def search(
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[OVERRIDE]...", help="KEY=VALUE, or KEY=RANGE in Hydra's syntax."),
    ] = None,
    config: ConfigOption = None,
    new_code: NewCodeOption = False,
    trials: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Candidates; for pbt, the population.")
    ] = None,
    method: Annotated[Method | None, _option("method", "How to draw them.")] = None,
    frames: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The most for all candidates.")
    ] = None,
    hours: Annotated[float | None, typer.Option(metavar="H", min=0, help="Likewise.")] = None,
    seeds: Annotated[int | None, _option("seeds", "Runs for each.", metavar="K", min=1)] = None,
    confirm: Annotated[
        int | None, _option("confirm", "The best so many get fresh seeds.", metavar="N", min=0)
    ] = None,
    rounds: Annotated[int | None, _option("rounds", "Of pbt.", metavar="N", min=1)] = None,
    name: Annotated[
        str | None, typer.Option(metavar="ID", help="A search of that name goes on.")
    ] = None,
    detach: DetachOption = False,
    wait: WaitOption = False,
    _trust: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Find the settings with the best experiment.score.

    \b
    Examples:
      marltui search 'experiment.lr=tag(log,interval(1e-4,1e-2))' --trials 20 --name rates
      marltui search --name rates --trials 40
      marltui search 'algorithm.entropy_coef=interval(0,0.05)' --method pbt --trials 8
    """
    from marltui.studies.start_search import report, start_search

    manner = manner_of(detach, wait, as_json)
    options: dict[str, Any] = {"method": method, "seeds": seeds, "confirm": confirm, "name": name}
    options |= {"trials": trials, "frames": frames, "hours": hours, "rounds": rounds}
    folder = start_search(overrides or [], config, say=say, new_code=new_code, **options)
    say(f"The search {folder.name} is going.")
    try:
        if manner == "dashboard":
            open_sweep(folder.name)
        if manner == "wait":
            follow_search(folder)
        study = folder.read_current()
    except KeyboardInterrupt:
        say(f"\n{folder.name} was left to go on. See it: marltui attach {folder.name}")
        raise
    assert isinstance(study, Search)
    if as_json:
        print_json(report(folder, study))
    elif manner == "detach":
        print(folder.name)
    else:
        print_search(folder, study)
    if study.error:
        raise MarltuiError(f"{folder.name} failed. {study.error}")


def follow_search(folder: StudyFolder) -> None:
    """Print a line for each candidate that ends."""
    shown = set()
    for study in watch(folder):
        assert isinstance(study, Search)
        for each in study.candidates:
            if each.state != "running" and (identity := (each.runs[0], each.frames)) not in shown:
                shown.add(identity)
                about = each.runs[0], *each.overrides, each.state, _number(each.score)
                say("  ".join([*about, each.error or ""]).rstrip())


def print_search(folder: StudyFolder, study: Search) -> None:
    rows = [
        (
            *(each.runs[0], each.state, formatting.number(each.frames)),
            *(_number(each.score), _number(each.confirmed), " ".join(each.overrides)),
        )
        for each in study.ranked()
    ]
    lost = not (study.ended or folder.has_controller())
    state = f"has lost its controller. Go on: marltui resume {study.name}" if lost else study.state
    show(f"{study.name}, by {study.method} on {study.score.key}: {state}")
    print_table([("RUN", "STATE", "FRAMES", "SCORE", "CONFIRMED", "SETTINGS"), *rows])
    if study.state == "finished":
        print()
        show(f"Of these, {study}.")
        if study.method == "pbt":
            schedule = yaml.safe_load(folder.best_path.read_bytes())["schedule"]
            entries = [{k: x for k, x in each.items() if x is not None} for each in schedule]
            print(yaml.safe_dump({"schedule": entries}, sort_keys=False, default_flow_style=None))
        print(f"Launch it: marltui launch --config {folder.best_path}")
    for note in study.notes:
        say(note)


def _number(value: float | None) -> str:
    return "" if value is None else formatting.number(value)
