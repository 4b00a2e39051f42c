"""Drawing settings with Optuna, whose study is built anew from the search's record each time."""

import random
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState, create_trial

from marltui.config.composing.ranges import Range
from marltui.runs.studies import Candidate, Search

# TPE draws so many at random first. Optuna's ten would be most of a search of RL's size.
RANDOM_AT_FIRST = 6
MOST_REDRAWS = 20
# As in the paper of population-based training (Jaderberg et al., 2017).
FACTORS, RESAMPLED = (0.8, 1.25), 0.25

optuna.logging.set_verbosity(optuna.logging.ERROR)


def draw(search: Search, ranges: Sequence[Range], seed: int) -> dict[str, Any]:
    """Draw new values, unless all have been had. The same record and seed give the same."""
    seed = random.Random(f"{seed} {len(search.candidates)}").getrandbits(31)
    spaces = {each.key: _distribution(each) for each in ranges}
    sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
    if search.method == "tpe":
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_AT_FIRST)
    direction = StudyDirection.MAXIMIZE if search.score.mode == "max" else StudyDirection.MINIMIZE
    study = optuna.create_study(sampler=sampler, direction=direction)
    study.add_trials([_for_optuna(x, spaces) for x in search.candidates if x.state != "running"])
    for _ in range(MOST_REDRAWS):
        values = {key: _rounded(x) for key, x in study.ask(spaces).params.items()}
        values = {each.key: _within(each, values[each.key]) for each in ranges}
        if all(values != candidate.values for candidate in search.candidates):
            break
        study.sampler = optuna.samplers.RandomSampler(seed := seed + 1)
    return values


def perturbed(value: Any, allowed: Range, generator: random.Random) -> Any:
    if generator.random() < RESAMPLED:
        sampler = optuna.samplers.RandomSampler(generator.getrandbits(31))
        value = optuna.create_study(sampler=sampler).ask({"": _distribution(allowed)}).params[""]
    elif not allowed.choices:
        value *= generator.choice(FACTORS)
    return _within(allowed, round(value) if allowed.whole else _rounded(value))


def _distribution(allowed: Range) -> BaseDistribution:
    if allowed.choices:
        return CategoricalDistribution(allowed.choices)
    if allowed.whole:
        return IntDistribution(int(allowed.low), int(allowed.high), allowed.log)
    return FloatDistribution(allowed.low, allowed.high, allowed.log)


def _for_optuna(candidate: Candidate, spaces: dict[str, BaseDistribution]) -> FrozenTrial:
    """A candidate that failed counts as pruned at once, so that TPE keeps away from its values."""
    finished = candidate.state == "finished" and candidate.score is not None
    return create_trial(
        state=TrialState.COMPLETE if finished else TrialState.PRUNED,
        value=candidate.score if finished else None,
        params=candidate.values,
        distributions=spaces,
        intermediate_values={n: x for n, x in enumerate(candidate.rungs) if x is not None},
    )


def _rounded(value: Any) -> Any:
    """Keep four digits, so that a value can be read, and typed into a paper."""
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _within(allowed: Range, value: Any) -> Any:
    return value if allowed.choices else min(max(value, allowed.low), allowed.high)
