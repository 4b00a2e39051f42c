"""Arguments that several commands take."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from marltui.runs.trust import Consent

RUN_HELP = "An id, a unique prefix of one, `last`, or the path of a run folder."
WHOLE_RUN_HELP = "A whole id, `last`, or the path of a run folder."
SWEEP_HELP = "Or a sweep's name, for all of its runs."
_EITHER_HELP = f"{RUN_HELP} {SWEEP_HELP}"

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)]
RunOrSweepArgument = Annotated[str, typer.Argument(metavar="RUN", help=_EITHER_HELP)]
RunsArgument = Annotated[list[str], typer.Argument(metavar="RUN...", help=_EITHER_HELP)]
WholeRunArgument = Annotated[str, typer.Argument(metavar="RUN", help=WHOLE_RUN_HELP)]
WholeRunsArgument = Annotated[
    list[str], typer.Argument(metavar="RUN...", help=f"{WHOLE_RUN_HELP} {SWEEP_HELP}")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value, and nothing else.")]
OverridesArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[OVERRIDE]...", help="KEY=VALUE, like experiment.lr=1e-4."),
]
ConfigOption = Annotated[Path | None, typer.Option(metavar="FILE", help="A YAML config.")]
NewCodeOption = Annotated[
    bool,
    typer.Option("--new-code", help="With a run's stored config, take your code as it is now."),
]
AtOption = Annotated[
    str | None, typer.Option(metavar="CHECKPOINT", help="An id or iteration. Default: newest.")
]
EpisodesOption = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Default: experiment.evaluation_episodes.")
]
SeedOption = Annotated[int, typer.Option(metavar="S", min=0, help="Picks the episodes.")]


def _set_consent(given: bool) -> None:
    Consent.ask = lambda question: (
        given or (sys.stdin.isatty() and typer.confirm(question, err=True))
    )


TrustOption = Annotated[
    bool,
    typer.Option("--trust", callback=_set_consent, help="Run another user's or a pack's code."),
]
