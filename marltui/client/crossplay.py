"""Each checkpoint's groups against each other checkpoint's."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

from marltui.config.dotted import differing, flattened
from marltui.errors import MarltuiError, UsageError
from marltui.processes import run_job
from marltui.runs.run import Run
from marltui.runs.state.checkpoints import SavedCheckpoint
from marltui.runs.trust import require_trust


class Player(NamedTuple):
    run: Run
    checkpoint: SavedCheckpoint

    @property
    def name(self) -> str:
        return f"{self.run.id}@{self.checkpoint.id}"


def players_of(run: Run, at: str | None, count: int) -> list[Player]:
    """The checkpoint that `at` names, or else up to `count` spread over the run's history."""
    last = run.find_checkpoint(at)
    earlier = {
        saved.iteration: saved
        for saved in run.checkpoints.saved()
        if saved.iteration < last.iteration and not saved.abandoned
    }
    if at is not None or count == 1 or not earlier:
        return [Player(run, last)]
    line = [*(saved for _, saved in sorted(earlier.items())), last]
    places = {round(n * len(earlier) / (count - 1)) for n in range(count)}
    return [Player(run, line[place]) for place in sorted(places)]


def crossplay(players: Sequence[Player], episodes: int | None, seed: int) -> dict[str, Any]:
    """A table for each group, with its own player by row and the other groups' by column."""
    groups, numbers = _common_groups(players), range(len(players))
    require_trust([player.run for player in players])
    episodes = episodes or players[0].run.config()["experiment"]["evaluation_episodes"]

    def game(group: str, own: int, others: int) -> tuple[int, ...]:
        return tuple(own if name == group else others for name in groups)

    # With two groups, one game fills a cell of each one's table.
    games = list(dict.fromkeys(game(g, x, y) for g in groups for x in numbers for y in numbers))
    request = {
        "players": [(str(player.run.path), player.checkpoint.id) for player in players],
        "games": [dict(zip(groups, each, strict=True)) for each in games],
        "episodes": episodes,
        "seed": seed,
    }
    try:
        played = dict(zip(games, run_job("evaluation:crossplay", **request), strict=True))
    except MarltuiError as error:
        raise MarltuiError(f"They couldn't play each other. {error}") from None

    tables = {}
    for group in groups:
        cells = [[played[game(group, x, y)][group] for y in numbers] for x in numbers]
        tables[group] = {
            "returns": [[fmean(cell) for cell in row] for row in cells],
            "standard_errors": [[_standard_error(cell) for cell in row] for row in cells],
        }
    about = [
        {"run": run.id, "checkpoint": saved.id, "iteration": saved.iteration}
        for run, saved in players
    ]
    notes = _notes(players)
    return {"players": about, "groups": tables, "episodes": episodes, "seed": seed, "notes": notes}


def _common_groups(players: Sequence[Player]) -> list[str]:
    def cast(run: Run) -> tuple[str, dict[str, set[str]]]:
        return run.manifest().task, {
            name: set(x.agents) for name, x in run.progress().groups.items()
        }

    first = players[0].run
    task, groups = cast(first)
    for run, _ in players:
        if cast(run)[0] != task:
            raise UsageError(f"{first.id} plays {task}, and {run.id} plays {cast(run)[0]}.")
        if cast(run)[1] != groups:
            raise UsageError(f"{first.id} and {run.id} differ in their groups or agents.")
    if len(groups) < 2:
        raise UsageError(
            f"Crossplay takes two groups or more, and {first.id} has one. "
            "Train with a task.group_map that parts the agents."
        )
    return list(groups)


def _notes(players: Sequence[Player]) -> list[str]:
    settings = [flattened(player.checkpoint.steering().config) for player in players]
    ruling = ("task.", "experiment.evaluation_deterministic_actions")
    keys = [key for key in differing(settings) if key.startswith(ruling)]
    return [f"All games use {players[0].name}'s {', '.join(keys)}."] if keys else []


def _standard_error(returns: Sequence[float]) -> float | None:
    return stdev(returns) / len(returns) ** 0.5 if len(returns) > 1 else None
