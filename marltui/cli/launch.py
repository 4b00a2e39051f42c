"""`marltui launch`, `marltui exec` and `marltui fork`"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Literal

import typer

from marltui import formatting
from marltui.cli.arguments import (
    AtOption,
    ConfigOption,
    JsonOption,
    NewCodeOption,
    OverridesArgument,
    RunArgument,
    TrustOption,
)
from marltui.cli.dashboard import open_dashboard, open_sweep
from marltui.cli.output import has_terminal, print_json, print_result, say
from marltui.cli.progress import follow_run, follow_sweep
from marltui.errors import UsageError
from marltui.runs.home import find_run
from marltui.runs.run import Run

Manner = Literal["detach", "wait", "dashboard"]
"""What a command does once its runs have started."""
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
    append: Annotated[
        bool, typer.Option("--append", help="With -m, add the runs that the sweep --name lacks.")
    ] = False,
    new_code: NewCodeOption = False,
    name: NameOption = None,
    detach: DetachOption = False,
    wait: WaitOption = False,
    _trust: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Start a run or a sweep, and open the dashboard on it.

    Examples:
      marltui launch
      marltui launch algorithm=ippo task=vmas/navigation experiment.lr=1e-4 --detach
      marltui launch -m algorithm=mappo,ippo 'seed=range(5)' launcher.max_parallel=2 --name study
      marltui launch -m algorithm=mappo,ippo 'seed=range(10)' --name study --append
      marltui launch launcher=slurm launcher.partition=gpu launcher.gpus_per_node=1
    """
    # Imported here, so that the other commands don't wait for Hydra.
    from marltui.client.append import append_to_sweep
    from marltui.client.launch import launch as launch_run
    from marltui.client.stored_config import as_it_was, compose_stored, origin_of
    from marltui.client.sweep import launch_sweep
    from marltui.config.composing.sweep import expand

    manner, overrides = manner_of(detach, wait, as_json), overrides or []
    if append:
        if not (multirun and name):
            raise UsageError("--append adds to a sweep, so it takes -m and that sweep's --name.")
        runs, notes = append_to_sweep(name, overrides, config, new_code)
        for note in notes:
            say(note)
        say(f"Added {formatting.counted(len(runs), 'run')} to the sweep {name}.")
        attend_sweep(name, runs, manner if runs else "detach", as_json, offer_new_code=True)
    elif multirun:
        with as_it_was(origin := origin_of(config, new_code)):
            variants = expand(overrides, config)
        count = formatting.counted(len(variants), "run")
        if sys.stderr.isatty() and variants[0].config.launcher.name == "local":
            steps = "loading torch, then building the envs and planning the networks"
            say(f"Checking {count}: {steps}.")
        name, runs = launch_sweep(variants, name, origin)
        say(f"Queued {count} as the sweep {name}.")
        attend_sweep(name, runs, manner, as_json, offer_new_code=True)
    else:
        composed, origin = compose_stored(overrides, config, new_code)
        attend_run(launch_run(composed, name, origin), manner, as_json, offer_new_code=True)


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
    _trust: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Start a new run from a checkpoint, with its history and other settings.

    Example:
      marltui fork last --at 40 experiment.lr=1e-4 --name slower
    """
    from marltui.client.fork import fork as fork_run

    parent, manner = find_run(reference), manner_of(detach, wait, as_json)
    attend_run(fork_run(parent, at, overrides or [], name, same_code), manner, as_json)


def execute(
    words: Annotated[
        list[str], typer.Argument(metavar="[OVERRIDE]... -- COMMAND...", help="Your own trainer.")
    ],
    name: NameOption = None,
    queue: Annotated[
        str | None, typer.Option(metavar="SWEEP", help="Wait for room, as a run of this sweep.")
    ] = None,
    gpu: Annotated[bool, typer.Option("--gpu", help="In a queue, wait for a whole GPU.")] = False,
    variables: Annotated[
        list[str] | None,
        typer.Option(
            "--env", metavar="NAME[=VALUE]", help="Keep this variable for it, in private."
        ),
    ] = None,
    detach: DetachOption = False,
    wait: WaitOption = False,
    as_json: JsonOption = False,
) -> None:
    """Supervise a training command of your own, as a run.

    Examples:
      marltui exec -- python train.py --seed 1
      marltui exec --env WANDB_API_KEY -- python train.py
      marltui exec --queue baselines --gpu --detach -- python train.py --seed 2
      marltui exec launcher=slurm launcher.gpus_per_node=1 -- python train.py
    """
    from marltui.client.external import execute as execute_command

    manner = manner_of(detach, wait, as_json)
    attend_run(execute_command(words, name, queue, gpu, variables or []), manner, as_json)


def manner_of(detach: bool, wait: bool, as_json: bool) -> Manner:
    if detach and wait:
        raise UsageError("Choose one of --detach and --wait.")
    return "detach" if detach else "wait" if wait or as_json or not has_terminal() else "dashboard"


def attend_run(run: Run, manner: Manner, as_json: bool, offer_new_code: bool = False) -> None:
    """Wait for a new run to start, and then print its id, follow it or open the dashboard."""
    from marltui.client.launch import await_start

    with left_going_if_interrupted(run.id):
        if job := run.lifecycle().job:
            say(f"Submitted {run.id} as Slurm job {job}.")
        elif sys.stderr.isatty() and not run.manifest().command:
            say(f"Starting {run.id}: loading torch, then building the env and the networks.")
        await_start(run, lambda activity: say(f"{run.id} is {activity}."))
        _say_notices([run], offer_new_code)
        _say_whether_compiled(run)
        if manner == "wait":
            follow_run(run, as_json)
        elif manner == "dashboard":
            open_dashboard(run)
        else:
            print_result(as_json, run.report(), run.id)


def attend_sweep(
    name: str, runs: Sequence[Run], manner: Manner, as_json: bool, offer_new_code: bool = False
) -> None:
    with left_going_if_interrupted(name):
        _say_notices(runs, offer_new_code)
        if manner == "wait":
            follow_sweep(name, runs, as_json)
        elif manner == "dashboard":
            open_sweep(name)
        elif as_json:
            print_json([run.report() for run in runs])
        else:
            sys.stdout.writelines(f"{run.id}\n" for run in runs)


@contextmanager
def left_going_if_interrupted(name: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        say(f"\n{name} was left to go on. See it: marltui attach {name}")
        raise


def _say_notices(runs: Sequence[Run], offer_new_code: bool) -> None:
    from marltui.client.origin import FILES_DIFFER

    notices = dict.fromkeys(x.message for run in runs for x in run.events if x.kind == "notice")
    for notice in notices:
        say(notice)
    if offer_new_code and any(FILES_DIFFER in notice for notice in notices):
        say("To train on your code as it is now, launch with --new-code.")


def _say_whether_compiled(run: Run) -> None:
    """Say whether a VMAS scenario is compiled, unless a notice has said why it isn't."""
    simulator, said = run.progress().simulator, " ".join(x.message for x in run.events.read())
    is_news = simulator.reason and simulator.reason not in said
    if simulator.compiled:
        say("The simulator is compiled. VMAS audits it as the run trains.")
    elif is_news and run.config()["task"]["name"].startswith("vmas/"):
        say(f"The simulator isn't compiled: {simulator.reason}.")
