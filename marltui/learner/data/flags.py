"""The flags in `info`, which mean something also where an agent gives none.

One that has only ever been true is given on success alone, and is false elsewhere. A win, and a
flag that belongs to no agent, are the team's, so they are settled as the episode ends.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from marltui.learner.data.episodes import Tally
from marltui.learner.data.summary import InfoTotals, Summary
from marltui.learner.envs.grouped import GroupedEnv

# Only its name tells a team's win from an agent's own success: an env may give both alike.
WINS = ("won", "win", "victory", "battle_won", "game_won", "team_won")


class _Exits(NamedTuple):
    """Of the episodes under way."""

    left: Tensor
    """`[envs, agents]`"""
    own: Tensor
    """What each had as it left."""
    team: Tensor
    """`[envs, 1]`: the least that those had who left last."""


class Flags:
    def __init__(self) -> None:
        self._exits: dict[tuple[str, str], _Exits] = {}

    def completed(self, summary: Summary, env: GroupedEnv) -> Summary:
        """Takes each stretch of steps in turn."""
        tally, totals = summary.steps, {name: dict(x) for name, x in summary.info.items()}
        tally = tally._replace(info={name: dict(x) for name, x in tally.info.items()}, final={})
        for group, info in tally.info.items():
            only_true, alive = env.flags.setdefault(group, {}), tally.alive[group]
            only_true |= {key: True for key in info if _is_win(key) and key not in only_true}
            tally.final[group] = {}
            for key in list(only_true):
                values = info.get(key, torch.full_like(tally.returns[group], torch.nan))
                own = totals[group].get(key) or InfoTotals.of_silence(summary.live_steps[group])
                if own.fractions < own.given:  # a number after all
                    del only_true[key]
                    continue
                only_true[key] &= bool(own.ones == own.given)
                totals[group][key] = own._replace(given=own.given + only_true[key] * own.unsaid)
                info[key] = values.masked_fill(values.isnan() & alive & only_true[key], 0)
                common = key in env.common_flags
                if common or _is_win(key) or (group, key) in self._exits:
                    told = values if common else info[key]
                    tally.final[group][key] = self._settled(tally, group, key, told)
        return summary._replace(steps=tally, info=totals)

    def state_dict(self) -> dict[Any, Any]:
        return {place: list(exits) for place, exits in self._exits.items()}

    def load_state_dict(self, state: dict[Any, Any]) -> None:
        self._exits = {at: _Exits(*(x.clone() for x in exits)) for at, exits in state.items()}

    def _settled(self, tally: Tally, group: str, key: str, values: Tensor) -> Tensor:
        """Each agent's result, at the step that ends the episode. NaN at the others."""
        last, over = tally.last[group], tally.over[..., None]
        final = torch.full_like(values, torch.nan)
        left, own, team = self._exits.get((group, key)) or (
            torch.zeros_like(last[:, 0]),
            final[:, 0].clone(),
            final[:, 0, :1].clone(),
        )
        left = left & (tally.length[:, :1] != 1)  # unless those episodes were dropped
        for time in (last | over).any(2).any(0).nonzero().flatten().tolist():
            now, leaving, ending = values[:, time], last[:, time], over[:, time]
            least = now.where(leaving & now.isfinite(), torch.inf).amin(-1, keepdim=True)
            team = least.where(least.isfinite(), torch.nan).where(leaving.any(-1, True), team)
            left, own = left | leaving, now.where(leaving, own)
            # An agent's own win stands. Some envs tell even those who have left, at the end.
            result = own.fmax(now).fmax(team) if _is_win(key) else team.expand_as(own)
            unsaid = ~(result.isfinite() & left).any(-1, keepdim=True)
            final[:, time] = result.masked_fill(unsaid, 0).where(left & ending, torch.nan)
            left = left & ~ending
        self._exits[group, key] = _Exits(left, own, team)
        return final


def _is_win(key: str) -> bool:
    return key.rpartition(".")[2].lower() in WINS
