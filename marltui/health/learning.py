"""Rules about what the updates do to policies and values."""

import math
from collections.abc import Iterator
from statistics import fmean

from marltui.formatting import number
from marltui.health.case import Case, Symptom

# A tenth of PPO's usual clip. Rounding gives 1e-8, and DiCo's moving estimate 2e-4.
FIRST_RATIO_ERROR = 0.02
# In nats, so a factor of 150. The two means differ by sampling noise, which is far less.
LOG_PROB_GAP = 5.0
# Ten times what PPO aims at. Healthy runs stay under 0.2 until their task is solved.
LARGE_KL = 0.5
# Most of a batch then gives no gradient. The default run reaches 0.46.
MOSTLY_CLIPPED = 0.6
# About one action in a hundred differs from the favourite, or σ is 2.5% of the range.
NEARLY_DETERMINISTIC = 0.05
# A critic that has only learned the mean scores 0, give or take this.
NOTHING_EXPLAINED = 0.01
# Sparse rewards keep the default run's critic near 0 for its first five iterations.
CRITIC_PATIENCE = 9
# No return can pass the bound itself. The margin is for a fresh network's outputs.
Q_MARGIN = 3.0


def log_probs(case: Case) -> Iterator[Symptom]:
    """Before its first update, a policy must agree with itself."""
    error, ratio, seen, expected = (
        f"ppo/{case.group}/{name}"
        for name in ("first_ratio_error", "first_ratio", "log_prob", "expected_log_prob")
    )
    if abs(case.latest(seen) - case.latest(expected)) > LOG_PROB_GAP:
        message = (
            f"Its own actions have a mean log-prob of {number(case.latest(seen))}, where its "
            f"entropy implies {number(case.latest(expected))}."
        )
        fix = "Look for actions that are stuck at their bounds, or a model whose outputs are huge."
        yield Symptom(message, fix, [seen, expected], "policy", case.unless_thriving("error"))
    elif case.holds(error, lambda gap: gap > FIRST_RATIO_ERROR, times=2):
        message = (
            f"Before any update, PPO's ratio is off 1 by {number(case.latest(error))} on average: "
            "the policy that trains isn't the one that acted."
        )
        fix = "Take dropout, batch normalisation and other noise out of the policy."
        yield Symptom(message, fix, [error, ratio], "policy", case.unless_thriving("warning"))


def large_steps(case: Case) -> Iterator[Symptom]:
    kl, clipped = f"ppo/{case.group}/kl", f"ppo/{case.group}/clip_fraction"
    if (
        case.latest(kl) > 10 * LARGE_KL  # one such step may leave no policy to take another
        or case.holds(kl, lambda x: x > LARGE_KL, times=2)
        or case.holds(clipped, lambda share: share > MOSTLY_CLIPPED, times=2)
    ):
        message = (
            f"An iteration moves the policy by a KL of {number(case.latest(kl))}, and "
            f"{case.latest(clipped):.0%} of its ratios are clipped."
        )
        fix = f"Take smaller steps: {case.lower_lr()}"
        yield Symptom(message, fix, [kl, clipped], "policy", case.unless_thriving("warning"))


def entropy_collapse(case: Case) -> Iterator[Symptom]:
    """A policy that has solved its task may be as sure as it likes."""
    key, returns = f"randomness/{case.group}", case.track(f"return/{case.group}")
    is_sure = case.holds(key, lambda x: x < NEARLY_DETERMINISTIC)
    if returns and is_sure and not (case.has_gained or case.start_is_unknown):
        start = case.untrained(returns)
        message = (
            f"It has {case.latest(key):.1%} of its randomness left, and the return has only gone "
            f"from {number(start)} to {number(start + case.gain())}."
        )
        fix = f"Take smaller steps, so that α can keep up: {case.lower_lr()}"
        if (bonus := case.setting("algorithm.entropy_coef")) is not None:
            more = {"algorithm.entropy_coef": f"{max(10 * bonus, 0.01):.2g}"}
            fix = f"Start anew with a reward for exploring: {case.relaunch(more)}"
        yield Symptom(message, fix, [key, f"return/{case.group}"], "policy")


def blind_critic(case: Case) -> Iterator[Symptom]:
    """Where the return rises anyway, the task may have nothing to predict."""
    key = f"ppo/{case.group}/explained_variance"
    if case.holds(key, lambda share: share < NOTHING_EXPLAINED, CRITIC_PATIENCE):
        mean = fmean(case.history.throughout(key, CRITIC_PATIENCE))
        message = (
            f"For {CRITIC_PATIENCE} iterations it has explained none of its targets' variance "
            f"({number(mean)})."
        )
        fix = "Check that the observations hold what the reward depends on."
        if case.setting("algorithm.name") == "ippo":
            fix += " If only the group's together do, use algorithm=mappo."
        stuck = case.track(f"return/{case.group}") and not case.has_gained
        yield Symptom(message, fix, [key], "critic", "warning" if stuck else "info")


def runaway_q(case: Case) -> Iterator[Symptom]:
    """No policy earns more than the largest reward at every step."""
    key, gamma = f"target_size/{case.group}", case.gamma
    extremes = [case.track(f"reward/{case.group}/{end}") for end in ("min", "max")]
    step = max((track.largest for track in extremes if track), default=0)
    step += shaping.highest if (shaping := case.track(f"reward/{case.group}/shaping")) else 0
    step *= len(case.agents) if case.setting("experiment.team_reward") else 1
    if unit := case.track(f"reward/{case.group}/unit"):
        step /= unit.lowest
    alpha, entropy = (case.track(f"{name}/{case.group}") for name in ("alpha", "entropy"))
    if alpha and entropy:
        step += alpha.largest * entropy.largest
    horizon = 1 / (1 - gamma) if gamma < 1 else case.setting("task.max_steps") or 10_000
    if case.holds(key, lambda size: size > Q_MARGIN * (step * horizon + 1), times=2):
        message = (
            f"Its targets have reached {number(case.latest(key))}, and the rewards so far can add "
            f"up to {number(step * horizon)} at most."
        )
        steadier: dict[str, object] = {"experiment.lr": f"{case.setting('experiment.lr') / 10:.2g}"}
        for delay in ("algorithm.delay_value", "algorithm.delay_qvalue"):
            steadier |= {delay: "true"} if case.setting(delay) is False else {}
        fix = f"Start anew with steadier targets: {case.relaunch(steadier)}"
        yield Symptom(
            message, fix, [key, f"q_size/{case.group}"], "Q-values", case.unless_thriving("error")
        )


def non_finite(case: Case) -> Iterator[Symptom]:
    start = f"non_finite/{case.group}/"
    for key, track in case.history.tracks.items():
        if key.startswith(start) and (age := case.history.iteration - track.last_seen) < 10:
            place, _, agent = key.removeprefix(start).partition("/")
            message = (
                f"A NaN or an infinity first appeared in the {place}"
                f"{'' if agent == '-' else f' of {agent}'}, in iteration {track.last_seen}."
            )
            fix = f"The latest batch that led to one is in {case.run.location / 'non-finite'}."
            subject = None if agent == "-" else agent
            yield Symptom(message, fix, [key], subject, "warning" if age else "error")


def non_finite_loss(case: Case) -> Iterator[Symptom]:
    """marltui's own learner skips such an update, and traces it."""
    families = tuple(f"{family}/{case.group}/" for family in ("loss", "grad_norm", "return"))
    keys = [key for key in case.history.tracks if f"{key}/".startswith(families)]
    if broken := [key for key in keys if not math.isfinite(case.latest(key, otherwise=0))]:
        message = f"{broken[0]} is {case.latest(broken[0])}."
        yield Symptom(message, f"Take smaller steps: {case.lower_lr()}", broken, "loss", "error")
