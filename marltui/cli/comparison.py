"""`marltui compare` and `marltui crossplay`"""

import csv
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from marltui import formatting
from marltui.cli.arguments import (
    SWEEP_HELP,
    EpisodesOption,
    JsonOption,
    RunsArgument,
    SeedOption,
    TrustOption,
)
from marltui.cli.output import check_destination, csv_cell, print_json, print_table, say, show
from marltui.client import crossplay as games
from marltui.config.checks import extras
from marltui.config.sections.experiment import ScoreMode
from marltui.errors import UsageError
from marltui.runs.home import find_runs
from marltui.runs.sources import split_reference

if TYPE_CHECKING:
    from marltui.reports.comparison import Report

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
WIDTHS = {"column": 3.25, "page": 6.75}
"""A figure's widths in inches, as in ICML's style."""
CHECKPOINTS_OF_A_LONE_RUN = 5


def compare(
    references: RunsArgument,
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            "--metric",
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
        typer.Option(metavar="N", min=1, help="Score by the training, at these frames."),
    ] = None,
    evaluations: Annotated[
        list[str] | None,
        typer.Option(
            "--eval",
            metavar="NAME",
            help="Score by a stored evaluation, `final` or `training`. Default: final, if all "
            "runs have one. Repeatable.",
        ),
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="KEY", help="A column and a panel for each of its values.")
    ] = None,
    smooth: Annotated[
        float,
        typer.Option(
            metavar="SHARE", min=0, max=1, help="Average curves over this share of a run."
        ),
    ] = 0.0,
    output_format: Annotated[
        Literal["table", "csv", "latex", "markdown", "html"], typer.Option("--format")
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
            "--label",
            metavar="OLD=NEW",
            help="Rename a variant, value, task, evaluation or metric: mappo=MAPPO.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare settings over their seeds, with error bars.

    Examples:
      marltui compare study
      marltui compare study baseline --metric eval_return --figure tag.pdf
      marltui compare study --metric episode_length --lower-is-better
      marltui compare study --format latex --label mappo=MAPPO --label ippo=IPPO
      marltui compare study --by experiment.lr --format html
    """
    from marltui.reports import comparison  # brings NumPy, which `ls` can do without

    if len(metrics or ()) > 1:
        raise UsageError("A comparison is of one --metric. Run it once for each.")
    metric = metrics[0] if metrics else None
    if figure is not None:
        if figure.suffix.lower() not in FIGURE_SUFFIXES:
            raise UsageError(f"--figure needs a name that ends in {', '.join(FIGURE_SUFFIXES)}.")
        check_destination(figure, "--figure")
        extras.FIGURES.require("--figure")
    if output_format == "html":
        extras.FIGURES.require("--format html")
    inches = _inches(width)
    mode: ScoreMode | None = None if lower is None else "min" if lower else "max"
    report = comparison.compare(
        find_runs(references),
        metric,
        frames,
        mode,
        evaluations=evaluations or [],
        by=by,
        smoothing=smooth,
    ).with_names(labels or [])
    if figure is not None:
        from marltui.reports.figure import save

        save(report, figure, plot, inches, title)
        say(f"Saved {figure}.")
    if as_json:
        print_json(asdict(report))
        return
    _print_report(report, output_format, title)
    sys.stdout.flush()  # so that the notes come last, in a pipe too
    for note in report.notes:
        say(note)


def _inches(width: str) -> float:
    with suppress(ValueError):
        if 2 <= (inches := WIDTHS.get(width) or float(width)) <= 40:
            return inches
    raise UsageError(f"--width is column, page, or from 2 to 40 inches; not {width}.")


def _print_report(report: "Report", output_format: str, title: str | None) -> None:
    from marltui.reports import paper, tables

    if output_format == "html":
        from marltui.reports.page import html  # brings Matplotlib, which is optional

        print(html(report, title).encode("ascii", "xmlcharrefreplace").decode())
    elif output_format in ("latex", "markdown"):
        print(getattr(paper, output_format)(report, title))
    elif output_format == "csv":
        writer = csv.DictWriter(sys.stdout, tables.COLUMNS, lineterminator="\n")
        writer.writeheader()
        for row in tables.records(report):
            writer.writerow({k: csv_cell(x) if isinstance(x, str) else x for k, x in row.items()})
    else:
        for result in report.results:
            show(tables.heading(report, result))
            print_table(tables.summary(report, result, rival=result.standings[0].variant), "  ")
            print()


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
    _trust: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Play each run's groups against each other run's, or against its own past.

    Examples:
      marltui crossplay shared unshared --episodes 200
      marltui crossplay last
      marltui crossplay tag@10 tag@100
    """
    named = map(split_reference, references)
    entries = [(run, at) for name, at in named for run in find_runs([name])]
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


def _print_games(result: dict[str, Any], names: list[str]) -> None:
    numbers = [str(number) for number in range(1, len(names) + 1)]
    for group, table in result["groups"].items():
        others = " and ".join(name for name in result["groups"] if name != group)
        show(f"Return of each row's {group}, with each column's {others}")
        rows = [["", "", *numbers]]
        for number, name, *cells in zip(numbers, names, *table.values(), strict=True):
            rows.append([number, name, *map(_with_error, *cells)])
        print_table(rows, "  ")
        print()
    episodes = formatting.counted(result["episodes"], "episode")
    show(" ".join([f"Each is the mean of {episodes}, ± its standard error.", *result["notes"]]))


def _with_error(mean: float, error: float | None) -> str:
    return formatting.number(mean) + ("" if error is None else f" ± {formatting.number(error)}")
