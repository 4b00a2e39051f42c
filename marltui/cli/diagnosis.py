"""`marltui doctor` and `marltui plan`"""

import shutil
import textwrap
from collections.abc import Iterator, Sequence

from marltui import formatting
from marltui.cli.arguments import (
    ConfigOption,
    JsonOption,
    NewCodeOption,
    OverridesArgument,
    RunArgument,
    TrustOption,
)
from marltui.cli.output import print_json, print_table, show
from marltui.client import jobs
from marltui.runs.home import find_run
from marltui.runs.state.findings import Finding
from marltui.runs.state.forecast import PARTS, Plan


def doctor(reference: RunArgument, as_json: JsonOption = False) -> None:
    """Say why a run isn't learning, and what to do about it.

    Example:
      marltui doctor last
    """
    from marltui.health.doctor import examine  # brings NumPy, which most commands do without

    run = find_run(reference)
    findings, status = examine(run), run.status()
    if as_json:
        listed = [finding.model_dump() for finding in findings]
        print_json({"id": run.id, "iteration": status.iteration, "findings": listed})
    elif findings:
        for line in describe(findings):
            show(line)
    elif status.state.ended_badly:
        show(
            f"No rule finds fault with its metrics, but {run.id} is {status.state}. {status.error}"
        )
    else:
        early = " Some rules need 10 iterations." if status.iteration < 10 else ""
        print(f"No findings in {run.id} after iteration {status.iteration}.{early}")


def describe(findings: Sequence[Finding]) -> Iterator[str]:
    width = min(shutil.get_terminal_size().columns, 100)
    for each in findings:
        yield f"{each.severity}: {each.rule}, {each.place}"
        message = formatting.single_line(each.message)
        yield from textwrap.wrap(message, width, initial_indent="  ", subsequent_indent="  ")
        yield f"  Fix: {each.fix}"  # on one line, so that a command can be copied


def plan(
    overrides: OverridesArgument = None,
    config: ConfigOption = None,
    new_code: NewCodeOption = False,
    _trust: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show a config's groups, shapes, parameters and memory, without training.

    Example:
      marltui plan task=vmas/navigation experiment.share_policy_params=false
    """
    from marltui.client.stored_config import as_it_was, compose_stored  # brings Hydra

    composed, origin = compose_stored(overrides or [], config, new_code)
    with as_it_was(origin):
        made = jobs.plan(composed, with_prints=True)
    if as_json:
        print_json(made.model_dump())
        return
    for name, group in made.groups.items():
        sharing = formatting.sharing(group.share_policy_params)
        show(f"{name}: {group.algorithm}, {sharing}")
        shapes = (f"{key} {'×'.join(map(str, x))}" for key, x in group.observation.items())
        rows = [
            ("agents", ", ".join(group.agents)),
            ("observes", ", ".join(shapes)),
            ("acts", ", ".join(group.action.values())),
            ("parameters", ", ".join(f"{key} {n:,}" for key, n in group.parameters.items())),
        ]
        print_table(rows, indent="  ")
    for device in made.memory.sides:
        print()
        print_table(_memory_table(made, device))
    for warning in made.warnings:
        print()
        show(warning)


def _memory_table(made: Plan, device: str) -> list[tuple[str, ...]]:
    forecasts = (made.memory, made.shared, made.unshared)
    columns = [each.sides[device].parts | {"peak": each.sides[device].peak} for each in forecasts]
    rows = [
        (f"  {part}", *(formatting.memory(column[part]).rjust(9) for column in columns))
        for part in (*PARTS, "peak")
        if any(column[part] for column in columns)
    ]
    room = made.memory.sides[device].room
    free = "not here" if room is None else formatting.memory(room)
    title = f"{device} memory".replace("host", "Host")
    headings = (title, *(name.rjust(9) for name in ("as set", "shared", "unshared")))
    return [headings, *rows, ("  room", free.rjust(9), "", "")]
