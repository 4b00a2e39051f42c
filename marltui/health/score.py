"""The rule about a run's score, which may stand still while its return rises."""

import re
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean, median

from marltui.formatting import number
from marltui.health.case import CLEAR_GAIN, Case, Symptom
from marltui.health.history import LEVEL
from marltui.health.returns import has_had_a_fair_budget

_SUCCESS = re.compile(r"final_info/[^/]+/(.*[._])?(won|win|success)")
_RETURN = re.compile(r"(team_)?return\b.*")
# A share that is this near its best has nowhere to go.
NEAR_ITS_BEST = 0.1


def flat_score(case: Case) -> Iterator[Symptom]:
    """An evaluation comes too late to show where a score began, so training's own is judged."""
    tracks, chosen = case.history.tracks, case.setting("experiment.score")
    has_opponents = any("_vs_random" in key for key in tracks)
    if has_opponents or case.setting("init_from") or not has_had_a_fair_budget(case):
        return
    keys = [chosen.removeprefix("eval_")] if chosen else filter(_SUCCESS.fullmatch, tracks)
    sign = -1 if case.setting("experiment.score_mode") == "min" else 1
    for key in (x for x in keys if x in tracks and not _RETURN.fullmatch(x)):
        track, values = tracks[key], tracks[key].last(4 * LEVEL)
        is_share = track.lowest >= 0 and track.highest <= 1
        is_at_best = is_share and abs(track.level - (sign > 0)) <= NEAR_ITS_BEST
        if len(values) < 2 * LEVEL or is_at_best:
            continue
        noise = median(abs(later - earlier) for earlier, later in pairwise(values))
        start = fmean(track.firsts)
        if sign * (start - track.first) > CLEAR_GAIN * noise:  # it rose within its first values
            start = track.first
        if sign * (fmean(values) - start) <= CLEAR_GAIN * noise / LEVEL**0.5:
            message = (
                f"After {case.latest('frames'):,.0f} frames {key} is {number(track.level)}, and it "
                f"began at {number(start)}."
            )
            fix = "Check that the reward pays for what this score measures."
            yield Symptom(message, fix, [key], key)
