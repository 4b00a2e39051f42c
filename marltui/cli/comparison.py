"""`marltui compare` and `marltui crossplay`"""

import csv
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from marltui import formatting
from marltui.cli.arguments import SWEEP_HELP, EpisodesOption, JsonOption, RunsArgument, SeedOption
from marltui.cli.output import as_text, check_destination, print_json, print_table, say
from marltui.errors import UsageError
from marltui.runs.home import find_runs
from marltui.runs.run import Run
from marltui.runs.sources import split_reference

if TYPE_CHECKING:
    from marltui.config.experiment import ScoreMode
    from marltui.reports.comparison import Report

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
WIDTHS = {"column": 3.25, "page": 6.75}
"""In inches, as in ICML's style."""
CHECKPOINTS_OF_A_LONE_RUN = 5


def compare(
    references: RunsArgument,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="A key, like team_return; or one without its group, like eval_return or "
            "final_info/won. Default: experiment.score, or else return.",
        ),
    ] = None,
    lower: Annotated[
        bool | None,
        typer.Option(
            "--lower-is-better/--higher-is-better", help="Default: as experiment.score_mode says."
        ),
    ] = None,
    frames: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Where to score. Default: the shortest run's end."),
    ] = None,
    output_format: Annotated[
        Literal["table", "csv", "latex", "markdown"], typer.Option("--format")
    ] = "table",
    figure: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also draw it, as PNG, PDF or SVG.")
    ] = None,
    plot: Annotated[
        Literal["curves", "aggregate", "profile", "improvement"],
        typer.Option(help="What the figure shows."),
    ] = "curves",
    width: Annotated[
        str, typer.Option(metavar="column|page|INCHES", help="The figure's.")
    ] = "page",
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="Of a figure or table.")] = None,
    labels: Annotated[
        list[str] | None,
        typer.Option(
            "--label", metavar="OLD=NEW", help="Rename a variant, task or metric, like A=Ours."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare settings over their seeds, with error bars.

    \b
    Examples:
      marltui compare study
      marltui compare study baseline --metric eval_return --figure tag.pdf
      marltui compare study --metric episode_length --lower-is-better
      marltui compare study --format latex --label A=MAPPO --label B=IPPO
    """
    from marltui.reports import comparison, paper  # brings NumPy, which `ls` can do without

    if figure is not None:
        _check_figure(figure)
    inches = _inches(width)
    mode: ScoreMode | None = None if lower is None else "min" if lower else "max"
    report = comparison.compare(find_runs(references), metric, frames, mode).with_names(
        labels or []
    )
    if figure is not None:
        from marltui.reports.figure import save

        save(report, figure, plot, inches, title)
        say(f"Saved {figure}.")
    if as_json:
        print_json(asdict(report))
        return
    if output_format in ("latex", "markdown"):
        print(formatting.printable(getattr(paper, output_format)(report, title)))
    else:
        _print_csv(report) if output_format == "csv" else _print_summary(report)
    sys.stdout.flush()  # so that the notes come last, in a pipe too
    for note in report.notes:
        say(formatting.printable(note))


def _check_figure(path: Path) -> None:
    from marltui.config import extras

    if path.suffix.lower() not in FIGURE_SUFFIXES:
        raise UsageError(f"--figure needs a name that ends in {', '.join(FIGURE_SUFFIXES)}.")
    check_destination(path, "--figure")
    extras.FIGURES.require("--figure")


def _inches(width: str) -> float:
    with suppress(ValueError):
        if 2 <= (inches := WIDTHS.get(width) or float(width)) <= 40:
            return inches
    raise UsageError(f"--width is column, page, or from 2 to 40 inches; not {width}.")


def _print_summary(report: "Report") -> None:
    from marltui.reports import tables

    for result in report.results:
        print(formatting.printable(tables.heading(report, result)))
        print_table(tables.summary(report, result, rival=result.standings[0].variant), "  ")
        print()


def _print_csv(report: "Report") -> None:
    from marltui.reports import tables

    writer = csv.DictWriter(sys.stdout, tables.COLUMNS, lineterminator="\n")
    writer.writeheader()
    for record in tables.records(report):
        writer.writerow({k: as_text(x) if isinstance(x, str) else x for k, x in record.items()})


def crossplay(
    references: Annotated[
        list[str], typer.Argument(metavar="RUN...", help=f"A run, or RUN@CHECKPOINT. {SWEEP_HELP}")
    ],
    checkpoints: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Of each run. Default: 1, or 5 of a lone run."),
    ] = None,
    episodes: EpisodesOption = None,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Play each run's groups against each other run's, or against its own past.

    \b
    Examples:
      marltui crossplay shared unshared --episodes 200
      marltui crossplay last
      marltui crossplay tag@10 tag@100
    """
    from marltui.client import crossplay as games

    entries = [entry for reference in references for entry in _entries(reference)]
    # A sweep's runs may be queued yet, or have failed at the start.
    unsaved = [run for run, _ in entries if run.sweep() and not run.checkpoints.newest()]
    entries = [(run, at) for run, at in entries if run not in unsaved] or entries
    count = checkpoints or (CHECKPOINTS_OF_A_LONE_RUN if len(entries) == 1 else 1)
    players = [player for run, at in entries for player in games.players_of(run, at, count)]
    players = list({player.checkpoint.path: player for player in players}.values())
    if len(players) < 2:
        raise UsageError(
            f"{players[0].name} has nobody to play. Name another run, or keep more checkpoints "
            "with experiment.checkpoint_interval and keep_checkpoints_num."
        )
    result = games.crossplay(players, episodes, seed)
    result["notes"] += [f"{run.id} has no checkpoint, and is left out." for run in unsaved]
    if as_json:
        print_json(result)
    else:
        _print_games(result, [player.name for player in players])


def _entries(reference: str) -> list[tuple[Run, str | None]]:
    name, at = split_reference(reference)
    return [(run, at) for run in find_runs([name])]


def _print_games(result: dict[str, Any], names: list[str]) -> None:
    numbers = [str(number) for number in range(1, len(names) + 1)]
    for group, table in result["groups"].items():
        others = " and ".join(name for name in result["groups"] if name != group)
        print(formatting.printable(f"Return of each row's {group}, with each column's {others}"))
        rows = [["", "", *numbers]]
        for number, name, *cells in zip(numbers, names, *table.values(), strict=True):
            rows.append([number, name, *map(_with_error, *cells)])
        print_table(rows, "  ")
        print()
    episodes = formatting.counted(result["episodes"], "episode")
    print(f"Each is the mean of {episodes}, ± its standard error.", *result["notes"])


def _with_error(mean: float, error: float | None) -> str:
    return formatting.number(mean) + ("" if error is None else f" ± {formatting.number(error)}")
