"""Rules about what the env gives: rewards, episodes and observations."""

from collections.abc import Iterator
from statistics import median

from marltui.formatting import number
from marltui.health.case import PERSISTENT, Case, Symptom

# A sparse reward may take a few batches to be found.
REWARD_PATIENCE = 5
# Five times MuJoCo's. A shorter silence may only be a long episode.
LONG_EPISODE = 5000
# One such feature among 100 saturates half of a fresh Tanh layer. Healthy runs stay under 3.
LARGE_INPUT = 50.0
# Agents of one group learn at different speeds, but hardly a quarter as much as the rest.
SHARE_OF_GAIN = 0.25


def constant_reward(case: Case) -> Iterator[Symptom]:
    """A fixed reward for surviving still teaches, through the episodes' lengths."""
    keys = [f"reward/{case.group}/{end}" for end in ("min", "max")]
    low, high = map(case.track, keys)
    if not (low and high and len(low.points) >= REWARD_PATIENCE and low.lowest == high.highest):
        return
    if (shaping := case.track(f"reward/{case.group}/shaping")) and shaping.highest > 0:
        return
    returns, spread = (case.track(f"{name}/{case.group}") for name in ("return", "return_std"))
    if returns and spread and (returns.highest > returns.lowest or spread.highest > 0):
        return
    message = f"Every reward so far has been {number(low.lowest)}, so there is nothing to learn."
    fix = "Check that the env pays these agents, and that random actions can ever earn anything."
    yield Symptom(message, fix, keys, "reward")


def no_episodes(case: Case) -> Iterator[Symptom]:
    returns, frames = case.track(f"return/{case.group}"), case.track("frames")
    silent = case.history.iteration - (returns.last_seen if returns else 0)
    if frames is None or silent < PERSISTENT:
        return
    steps_each = frames.latest / case.history.iteration / case.n_envs
    steps, limit = silent * steps_each, case.setting("task.max_steps")
    if returns and steps < LONG_EPISODE:
        return
    will_end = limit is not None and limit <= case.frames_in_all / case.n_envs
    message = f"No episode has ended in {steps:,.0f} steps of each env, so there is no return."
    fix = "Check that the env ends its episodes."
    if will_end:
        fix = f"Wait: the time limit ends them at step {limit:,}."
    elif case.n_envs > 1:
        fewer = case.fork(case.envs_key, max(case.n_envs // 10, 1))
        fix += f" If they are only long, fewer envs finish theirs sooner: {fewer}"
    in_earnest = steps >= LONG_EPISODE and not will_end
    yield Symptom(message, fix, ["frames"], "episodes", "warning" if in_earnest else "info")


def unscaled_input(case: Case) -> Iterator[Symptom]:
    raw_pixels = case.turning_on("scale_pixels")
    if case.normalises_inputs and not raw_pixels:
        return
    for entry, key in case.names("input", "scale").items():
        if case.holds(key, lambda scale: scale >= LARGE_INPUT, times=2):
            ends = [key.removesuffix("scale") + end for end in ("min", "max")]
            low, high = (number(case.latest(end)) for end in ends)
            message = f"Its values run from {low} to {high}, and networks expect about -1 to 1."
            scaled = raw_pixels or {"experiment.normalize_observations": "true"}
            fix = f"Start anew with it scaled: {case.relaunch(scaled)}"
            yield Symptom(message, fix, [key, *ends], entry, case.unless_thriving("warning"))


def agent_behind(case: Case) -> Iterator[Symptom]:
    tracks = {agent: case.track(f"return/{case.group}/{agent}") for agent in case.agents}
    returns = {agent: track.last(PERSISTENT) for agent, track in tracks.items() if track}
    if len(returns) < 2 or (track := case.track("episodes")) is None or len(track.points) <= 3:
        return
    gains = {agent: case.gain(agent) for agent in returns}
    for agent, own in returns.items():
        others = [other for other in returns if other != agent]
        typical = median(gains[other] for other in others)
        if typical <= 2 * case.chance_gain or gains[agent] >= SHARE_OF_GAIN * typical:
            continue
        # The agent must also be worse off: one that began well has little to gain.
        theirs = list(map(median, zip(*(returns[other] for other in others), strict=True)))
        if all(x < usual - typical / 2 for x, usual in zip(own, theirs, strict=True)):
            message = (
                f"Its return has changed by {number(gains[agent])}, while the others have gained "
                f"{number(typical)}."
            )
            fix = (
                "Check its observations, actions and rewards. If its job differs, give it a policy "
                f"of its own: marltui share {case.run.id} off --group {case.group}"
            )
            yield Symptom(message, fix, [f"return/{case.group}/{a}" for a in returns], agent)
