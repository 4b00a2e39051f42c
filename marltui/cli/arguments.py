"""Arguments that several commands take."""

from typing import Annotated

import typer

RUN_HELP = "An id, a unique prefix of one, `last`, or the path of a run folder."
RUN_OR_SWEEP_HELP = f"{RUN_HELP} Or a sweep's name, for all of its runs."

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)]
RunOrSweepArgument = Annotated[str, typer.Argument(metavar="RUN", help=RUN_OR_SWEEP_HELP)]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value, and nothing else.")]
OverridesArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[OVERRIDE]...", help="KEY=VALUE, like experiment.lr=1e-4."),
]
