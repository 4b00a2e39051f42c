"""`marltui launch`, `marltui exec` and `marltui fork`"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer

from marltui import formatting
from marltui.cli.arguments import AtOption, ConfigOption, JsonOption, OverridesArgument, RunArgument
from marltui.cli.dashboard import open_dashboard, open_sweep
from marltui.cli.output import has_terminal, print_json, say
from marltui.cli.progress import follow_run, follow_sweep
from marltui.errors import UsageError
from marltui.runs.home import find_run
from marltui.runs.run import Run

Manner = Literal["detach", "wait", "dashboard"]
NameOption = Annotated[
    str | None, typer.Option(metavar="ID", help="The run's id, or the sweep's name.")
]
DetachOption = Annotated[bool, typer.Option("--detach", help="Print the id and return.")]
WaitOption = Annotated[
    bool, typer.Option("--wait", help="Show progress until the run ends, with no dashboard.")
]


def launch(
    overrides: OverridesArgument = None,
    config: ConfigOption = None,
    multirun: Annotated[
        bool, typer.Option("--multirun", "-m", help="Queue a run for each combination of values.")
    ] = False,
    name: NameOption = None,
    detach: DetachOption = False,
    wait: WaitOption = False,
    as_json: JsonOption = False,
) -> None:
    """Start a run or a sweep, and open the dashboard on it.

    \b
    Examples:
      marltui launch
      marltui launch algorithm=ippo task=vmas/navigation experiment.lr=1e-4 --detach
      marltui launch -m algorithm=mappo,ippo 'seed=range(5)' launcher.max_parallel=2 --name study
      marltui launch launcher=slurm launcher.partition=gpu launcher.gpus_per_node=1
    """
    if multirun:
        _start_sweep(overrides or [], config, name, manner_of(detach, wait, as_json), as_json)
        return
    # Imported here, so that the other commands don't wait for Hydra.
    from marltui.client.launch import launch as launch_run
    from marltui.config.compose import compose

    _start(lambda: launch_run(compose(overrides or [], config), name), detach, wait, as_json)


def fork(
    reference: RunArgument,
    overrides: OverridesArgument = None,
    at: AtOption = None,
    name: NameOption = None,
    same_code: Annotated[
        bool, typer.Option("--same-code", help="Keep the run's copy of your code, edited or not.")
    ] = False,
    detach: DetachOption = False,
    wait: WaitOption = False,
    as_json: JsonOption = False,
) -> None:
    """Start a new run from a checkpoint, with its history and other settings.

    \b
    Example:
      marltui fork last --at 40 experiment.lr=1e-4 --name slower
    """
    from marltui.client.fork import fork as fork_run

    parent = find_run(reference)
    _start(lambda: fork_run(parent, at, overrides or [], name, same_code), detach, wait, as_json)


def execute(
    words: Annotated[
        list[str], typer.Argument(metavar="[OVERRIDE]... -- COMMAND...", help="Your own trainer.")
    ],
    name: NameOption = None,
    queue: Annotated[
        str | None, typer.Option(metavar="SWEEP", help="Wait for room, as a run of this sweep.")
    ] = None,
    gpu: Annotated[bool, typer.Option("--gpu", help="In a queue, wait for a whole GPU.")] = False,
    detach: DetachOption = False,
    wait: WaitOption = False,
    as_json: JsonOption = False,
) -> None:
    """Supervise a training command of your own, as a run.

    \b
    Examples:
      marltui exec -- python train.py --seed 1
      marltui exec --queue baselines --gpu --detach -- python train.py --seed 2
      marltui exec launcher=slurm launcher.gpus_per_node=1 -- python train.py
    """
    from marltui.client.external import execute as execute_command

    _start(lambda: execute_command(words, name, queue, gpu), detach, wait, as_json)


def manner_of(detach: bool, wait: bool, as_json: bool) -> Manner:
    if detach and wait:
        raise UsageError("Choose one of --detach and --wait.")
    return "detach" if detach else "wait" if wait or as_json or not has_terminal() else "dashboard"


def _start_sweep(
    overrides: list[str], file: Path | None, name: str | None, manner: Manner, as_json: bool
) -> None:
    from marltui.client.sweep import launch_sweep
    from marltui.config.sweep import expand

    variants = expand(overrides, file)
    count = formatting.counted(len(variants), "run")
    if sys.stderr.isatty() and variants[0].config.launcher.name == "local":
        say(f"Checking {count}: loading torch, then building the envs and planning the networks.")
    name, runs = launch_sweep(variants, name)
    try:
        say(f"Queued {count} as the sweep {name}.")
        _say_notices(runs[0])
        if manner == "wait":
            follow_sweep(name, runs, as_json)
        elif manner == "dashboard":
            open_sweep(name)
        elif as_json:
            print_json([run.report() for run in runs])
        else:
            print("\n".join(run.id for run in runs))
    except KeyboardInterrupt:
        say(f"\n{name} was left to go on. See it: marltui attach {name}")
        raise


def _say_notices(run: Run) -> None:
    for event in run.events.read():
        if event.kind == "notice":
            say(event.message)


def _say_whether_compiled(run: Run) -> None:
    """Of a VMAS scenario, unless a notice has said why not."""
    simulator, said = run.progress().simulator, " ".join(x.message for x in run.events.read())
    if simulator.compiled:
        say("The simulator is compiled. VMAS audits it as the run trains.")
    elif (
        simulator.reason
        and simulator.reason not in said
        and run.config()["task"]["name"].startswith("vmas/")
    ):
        say(f"The simulator isn't compiled: {simulator.reason}.")


def _start(make_run: Callable[[], Run], detach: bool, wait: bool, as_json: bool) -> None:
    from marltui.client.launch import await_start

    manner = manner_of(detach, wait, as_json)
    run = make_run()
    try:
        if job := run.lifecycle().job:
            say(f"Submitted {run.id} as Slurm job {job}.")
        elif sys.stderr.isatty() and not run.manifest().command:
            say(f"Starting {run.id}: loading torch, then building the env and the networks.")
        await_start(run, lambda activity: say(f"{run.id} is {activity}."))
        _say_notices(run)
        _say_whether_compiled(run)
        if manner == "detach":
            print_json(run.report()) if as_json else print(run.id)
        elif manner == "wait":
            follow_run(run, as_json)
        else:
            open_dashboard(run)
    except KeyboardInterrupt:
        say(f"\n{run.id} was left to go on. See it: marltui attach {run.id}")
        raise
