"""Rules about the return itself. They leave out a group that is frozen, or that has an opponent."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import StatisticsError, correlation, median

from marltui.formatting import number
from marltui.health.case import CLEAR_GAIN, Case, Symptom
from marltui.health.history import LEVEL, Track

# A fair budget is this share of the run, within these frames.
FAIR_SHARE, LEAST_FRAMES, MOST_FRAMES = 0.45, 40_000, 1_000_000
# A share of the spread between episodes. Over thousands of them, far less is beyond chance.
WORTHWHILE_GAIN = 0.5
# A return has fallen once it keeps only this share of its best gain.
FALLEN_TO = 0.5
# The correlation between two groups' returns. In a game of pure rivalry it is -1.
OPPOSED = -0.5
MOSTLY = 0.5


def not_learning(case: Case) -> Iterator[Symptom]:
    """An untrained policy, which explores, stands for a random one."""
    if not (returns := _judged(case)) or not has_had_a_fair_budget(case) or case.start_is_unknown:
        return
    start = case.untrained(returns)
    source = "a random policy" if case.baseline else "its first episodes"
    if returns.level - start <= _least_gain(case):
        message = (
            f"After {case.latest('frames'):,.0f} frames its return is {number(returns.level)}, "
            f"and {source} gave {number(start)}."
        )
        yield Symptom(message, _change_to_try(case), [f"return/{case.group}"], "return")


def fallen_return(case: Case) -> Iterator[Symptom]:
    if not (returns := _judged(case)):
        return
    gain = returns.best_level - case.untrained(returns)
    fall, least = returns.best_level - returns.level, 2 * _least_gain(case)
    if gain > least and fall > max((1 - FALLEN_TO) * gain, least):
        message = (
            f"Its return has fallen from {number(returns.best_level)} to {number(returns.level)}."
        )
        fix = f"Take smaller steps: {case.lower_lr()}"
        saved = (x for x in case.run.checkpoints.saved() if not x.abandoned)
        scored = {x.id: x.returns[case.group] for x in saved if case.group in x.returns}
        best = max(scored, key=scored.__getitem__, default=None)
        if best and scored[best] > returns.level and not case.is_external:
            back = case.command("rollback", "--to", best)
            fix = f"Go back, and take smaller steps: {back} && {case.lower_lr()}"
        yield Symptom(message, fix, [f"return/{case.group}"], "return")


def has_had_a_fair_budget(case: Case) -> bool:
    budget = min(max(FAIR_SHARE * case.frames_in_all, LEAST_FRAMES), MOST_FRAMES)
    return case.latest("frames") >= budget


def _judged(case: Case) -> Track | None:
    returns, norms = case.track(f"return/{case.group}"), case.track(f"grad_norm/{case.group}")
    learns = case.is_external or (norms and norms.last_seen == case.history.iteration)
    if not (returns and learns):
        return None
    groups = (
        key for key in case.history.tracks if key.startswith("return/") and key.count("/") == 1
    )
    opposed = any(_opposed(returns, case.history.tracks[key]) for key in groups)
    return None if opposed or len(returns.points) < 2 * LEVEL else returns


def _opposed(one: Track, other: Track) -> bool:
    try:
        return correlation(*([x for _, x in track.points] for track in (one, other))) < OPPOSED
    except StatisticsError:  # one of them never changes
        return False


def _least_gain(case: Case) -> float:
    spread = case.track(f"return_std/{case.group}")
    if spread is None and case.is_external and (returns := case.track(f"return/{case.group}")):
        values = returns.last(4 * LEVEL)  # so its noise from one iteration to the next stands in
        return CLEAR_GAIN * median(abs(later - earlier) for earlier, later in pairwise(values))
    # A few disastrous episodes widen the latest spread, so the longer view counts if it is less.
    usual = min(spread.level, spread.mean(4 * LEVEL)) if spread else 0
    return max(case.chance_gain, WORTHWHILE_GAIN * usual)


def _change_to_try(case: Case) -> str:
    """A fix for the first cause that the run's metrics or settings point to."""
    group, gamma = case.group, case.gamma
    length, size = case.track("episode_length"), case.track(f"reward/{group}/std")
    bonus = case.latest(f"alpha/{group}") * abs(case.latest(f"entropy/{group}"))
    # `auto` looks only a part of an episode ahead on any task, so that is no sign of a cause.
    follows_episodes = case.setting("experiment.gamma") == "auto"
    if case.is_external:
        return "Check its learning rate, and that the reward can be found."
    if size and bonus * case.latest(f"reward/{group}/unit", otherwise=1) > size.level:
        cause = "The entropy bonus outweighs the rewards."
        settings: dict[str, object] = {
            "experiment.normalize_rewards": "true",
            "algorithm.alpha_init": 0.01,
        }
    elif case.latest(f"actions_at_bounds/{group}") > MOSTLY:
        cause = "Most of its actions are stuck at their bounds."
        settings = {"experiment.lr": f"{case.setting('experiment.lr') / 10:.2g}"}
    elif length and (1 - gamma) * length.level > 2 and not follows_episodes:
        cause = f"With γ at {gamma}, it looks only {1 / (1 - gamma):.0f} steps ahead."
        settings = {"experiment.gamma": f"{1 - 1 / length.level:.3g}"}
    elif not case.normalises_inputs:
        cause = "Its observations and rewards may be on awkward scales."
        settings = {f"experiment.normalize_{x}": "true" for x in ("observations", "rewards")}
    else:
        return "It may need more frames, more exploration or a higher γ. Can the reward be found?"
    return f"{cause} Try: {case.relaunch(settings)}"
