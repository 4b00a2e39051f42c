"""The commands that change what a run trains, and undo that."""

from typing import Annotated

import typer

from marltui.cli.arguments import JsonOption, RunArgument, RunOrSweepArgument
from marltui.cli.control import send
from marltui.cli.output import print_json, say
from marltui.client.preview import preview, replay_config, set_command
from marltui.config.sharing import check_merge, parse_sharing
from marltui.runs.commands import Freeze, Rollback, Share
from marltui.runs.home import find_run, find_runs

GroupOption = Annotated[str, typer.Option(metavar="G")]
AnyGroupOption = Annotated[str | None, typer.Option(metavar="G", help="Without it, all groups.")]


def share(
    reference: RunOrSweepArgument,
    sharing: Annotated[
        str, typer.Argument(metavar="on|off|BLOCKS", help="BLOCKS is like a,b/c,d.")
    ],
    group: AnyGroupOption = None,
    merge: Annotated[
        str,
        typer.Option(
            metavar="distill|mean|agent=NAME", help="How networks that differ become one."
        ),
    ] = "distill",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Switch which agents share policy parameters.

    \b
    Examples:
      marltui share last off --group adversary
      marltui share last on --dry-run
    """
    check_merge(merge)
    command = Share(sharing=parse_sharing(sharing), group=group, merge=merge)
    if not dry_run:
        send(reference, command, as_json)
        return
    previews = preview(find_run(reference).status(), command)
    if as_json:
        print_json({"groups": {name: each._asdict() for name, each in previews.items()}})
    else:
        print("\n".join(f"{name}: {each}" for name, each in previews.items()))


def set_values(
    reference: RunOrSweepArgument,
    overrides: Annotated[list[str], typer.Argument(metavar="KEY=VALUE...")],
    group: AnyGroupOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change a setting while the run trains, such as experiment.lr=1e-4.

    \b
    Examples:
      marltui set last experiment.lr=1e-4 --group agent
      marltui set study algorithm.entropy_coef=0.01
    """
    # The same for each, but a sweep's configs differ, and a queued run can't refuse in time.
    commands = [set_command(run, overrides, group) for run in find_runs([reference])]
    send(reference, commands[0], as_json)


def freeze(reference: RunOrSweepArgument, group: GroupOption, as_json: JsonOption = False) -> None:
    """Hold a group's learning, while it goes on acting.

    \b
    Example:
      marltui freeze last --group agent
    """
    send(reference, Freeze(group=group), as_json)


def unfreeze(
    reference: RunOrSweepArgument, group: GroupOption, as_json: JsonOption = False
) -> None:
    """Let a frozen group learn again.

    \b
    Example:
      marltui unfreeze last --group agent
    """
    send(reference, Freeze(group=group, frozen=False), as_json)


def rollback(
    reference: RunOrSweepArgument,
    to: Annotated[
        str | None, typer.Option(metavar="CHECKPOINT", help="An id or iteration.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Go back to a checkpoint; by default to just before the last live change.

    \b
    Examples:
      marltui rollback last
      marltui rollback last --to 40
    """
    send(reference, Rollback(to=to), as_json)


def config(
    reference: RunArgument,
    replay: Annotated[
        bool, typer.Option("--replay", help="As launched, with every change as a schedule.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Print a run's present config, or the one that replays it.

    \b
    Example:
      marltui config last --replay > again.yaml
    """
    import yaml

    run = find_run(reference)
    values, left_out = replay_config(run) if replay else (run.config(), [])
    if left_out:
        say(f"A schedule can't set {', '.join(left_out)}, as a resume or fork did here.")
    print_json(values) if as_json else print(yaml.safe_dump(values, sort_keys=False), end="")
