"""`marltui eval`"""

from marltui import formatting
from marltui.cli.arguments import AtOption, EpisodesOption, JsonOption, RunArgument, SeedOption
from marltui.cli.output import print_json, print_table
from marltui.client.jobs import score
from marltui.runs.home import find_run


def evaluate(
    reference: RunArgument,
    at: AtOption = None,
    episodes: EpisodesOption = None,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Score a checkpoint, on the CPU and without disturbing the run.

    \b
    Examples:
      marltui eval last
      marltui eval tag --at 20 --episodes 200 --json
    """
    run = find_run(reference)
    result = score(run, at, episodes, seed)
    if as_json:
        print_json(result)
        return
    print(f"{run.id} at {result['checkpoint']}, mean return of {result['episodes']} episodes:")
    rows = []
    for name, group in result["groups"].items():
        rows.append((name, formatting.number(group["return"])))
        rows += [(f"  {agent}", formatting.number(x)) for agent, x in group["agents"].items()]
    print_table(rows)
